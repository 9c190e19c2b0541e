version: 1
listen: 127.0.0.1:8118 # containers of one pod share loopback
admin: {listen: "[::]:8119"} # probes come to the pod's address
rules: /etc/pillion/rules
data: /var/lib/pillion/data
tls: {bundle: /run/pillion/ca-bundle.pem}
default_agent: agent # whatever calls from inside the pod
drain: 10s
audit:
  retention: {max_size: 512MB}
