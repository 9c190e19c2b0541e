# The config inside the image. Mount your rules on /etc/pillion/rules.
version: 1
listen: 127.0.0.1:8118          # containers of one pod share loopback
admin: {listen: "[::]:8119"}   # probes come to the pod's address
data: /var/lib/pillion
tls: {bundle: /run/pillion/ca-bundle.pem}
