# AGENT_TOKEN=$(openssl rand -hex 24) PILLION_TOKEN=$(openssl rand -hex 24) docker compose up --build
services:
  agent: # put your own here. Its only network has no way out, so it needs no lockdown.
    image: curlimages/curl:8.11.1
    command: [curl, -sS, "https://example.com/"]
    environment:
      HTTP_PROXY: &proxy http://agent:${AGENT_TOKEN:?set it to a random text}@pillion:8118
      HTTPS_PROXY: *proxy
      http_proxy: *proxy
      https_proxy: *proxy
      SSL_CERT_FILE: &bundle /run/pillion/ca-bundle.pem
      CURL_CA_BUNDLE: *bundle
      REQUESTS_CA_BUNDLE: *bundle
      NODE_EXTRA_CA_CERTS: *bundle
    volumes: ["bundle:/run/pillion:ro"]
    networks: [inside]
    depends_on:
      pillion: {condition: service_healthy}

  pillion:
    build: ../..
    command: [run, -c, /etc/pillion/config/sidecar.yaml]
    environment:
      AGENT_TOKEN: ${AGENT_TOKEN}
      PILLION_TOKEN: ${PILLION_TOKEN:?set it to a random text}
    volumes:
      - ./config:/etc/pillion/config:ro
      - data:/var/lib/pillion
      - bundle:/run/pillion
    ports: ["127.0.0.1:8119:8119"]
    networks: [inside, outside]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 40s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8119/readyz')"]
      interval: 3s
      retries: 20
    depends_on: [collector]

  collector:
    image: otel/opentelemetry-collector:0.116.1
    volumes: ["./collector.yaml:/etc/otelcol/config.yaml:ro"]
    networks: [outside]

networks:
  inside: {internal: true}
  outside:

volumes:
  data:
  bundle:
