image: pillion:0.1.0
replicas: 1 # more need config.shared, with both redis and postgres

# A Secret whose keys become variables: agents' and operators' tokens, connectors' URLs.
secret: pillion
# A kubernetes.io/tls Secret for both listeners. Without one, tokens cross the network in the clear.
tlsSecret: ""
# A kubernetes.io/tls Secret with the CA that all replicas issue from. Only needed for HTTPS_PROXY.
caSecret: ""
# A Secret whose keys become files in /etc/pillion/files: more roots, client certificates, secrets that rotate.
filesSecret: ""
# An account whose token is mounted, with which Pillion fetches the cluster's JWKS.
serviceAccountName: ""

# More keys of sidecar.yaml.
config: {}

# Rule files by name, as text. Or name a ConfigMap that the security team keeps.
rules:
  closed.yaml: "version: 1"
rulesConfigMap: ""

storage: {size: 2Gi, className: ""}
resources:
  requests: {cpu: 500m, memory: 192Mi}
  limits: {memory: 768Mi}
