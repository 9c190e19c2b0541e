# Values for the replacements. It is not sent to the cluster.
apiVersion: pillion/v1
kind: Values
metadata:
  name: pillion-agent-settings
  annotations: {config.kubernetes.io/local-config: "true"}
data:
  proxy: http://127.0.0.1:8118
  exceptions: localhost,127.0.0.1,::1 # a container's own probes; the lockdown leaves loopback open anyway
  nonRoot: true
  lockdownNonRoot: false
  readOnly: true
  escalation: false
  folder: /run/pillion
  bundle: /run/pillion/ca-bundle.pem
  placeholder: {of: a boolean}
