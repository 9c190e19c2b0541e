# An agent's Deployment, which knows nothing of Pillion.
apiVersion: apps/v1
kind: Deployment
metadata: {name: support-bot}
spec:
  selector: {matchLabels: {app: support-bot}}
  template:
    metadata: {labels: {app: support-bot}}
    spec:
      containers:
        - name: bot
          image: registry.example/support-bot:1
          securityContext: # with uid 8118, root, NET_ADMIN or NET_RAW, it could get round the lockdown
            runAsUser: 1000
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
