apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  strategy: {type: Recreate, rollingUpdate: null} # a new pod could not lock the folder while the old one has it
  template:
    spec:
      securityContext: {fsGroup: 8118, fsGroupChangePolicy: OnRootMismatch} # a new volume belongs to root
      volumes:
        - {name: pillion-data, emptyDir: null, persistentVolumeClaim: {claimName: pillion-data}}
