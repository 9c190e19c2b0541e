apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }} }
spec:
  selector: {app.kubernetes.io/name: pillion, app.kubernetes.io/instance: {{ .Release.Name }} }
  ports:
    - {name: agents, port: 8118}
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}-admin}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: pillion, app.kubernetes.io/instance: {{ .Release.Name }} }
  ports:
    - {name: admin, port: 8119}
