version: 1
listen: 0.0.0.0:8118
admin: {listen: 0.0.0.0:8119}
rules: rules.yaml
data: /var/lib/pillion
tls: {bundle: /run/pillion/ca-bundle.pem}
audit:
  otlp: {endpoint: "http://collector:4318"}
