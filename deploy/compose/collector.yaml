receivers:
  otlp:
    protocols:
      http: {endpoint: "0.0.0.0:4318"}
exporters:
  debug: {verbosity: normal} # put your log store's exporter here
service:
  pipelines:
    logs: {receivers: [otlp], exporters: [debug]}
