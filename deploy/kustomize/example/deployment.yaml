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
          securityContext: {runAsUser: 1000} # any but root, which will not start, and 8118, which the lockdown lets out
