apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
  annotations: {pillion/guarded: "true"}
spec:
  template:
    spec:
      hostNetwork: false # the lockdown would firewall the node
      securityContext: {runAsNonRoot: true} # root could become uid 8118, or send raw packets, past the lockdown
      # They start in this order, before the agent. The sidecar is stopped after it, and flushes audit then.
      initContainers:
        - name: pillion-lockdown
          image: pillion:0.1.0
          args: [lockdown, --uid, "8118"]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 128Mi}
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
            seccompProfile: {type: RuntimeDefault}
        - name: pillion
          image: pillion:0.1.0
          restartPolicy: Always
          args: [run, -c, /etc/pillion/config/sidecar.yaml]
          envFrom:
            - secretRef: {name: pillion, optional: true}
          ports:
            - {name: pillion-admin, containerPort: 8119}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          startupProbe:
            httpGet: {path: /readyz, port: 8119}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: 8119}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: 8119}
            timeoutSeconds: 5
          securityContext:
            runAsUser: 8118
            runAsGroup: 8118
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: pillion-config, mountPath: /etc/pillion/config, readOnly: true}
            - {name: pillion-rules, mountPath: /etc/pillion/rules, readOnly: true}
            - {name: pillion-data, mountPath: /var/lib/pillion}
            - {name: pillion-bundle, mountPath: /run/pillion}
            - {name: pillion-tmp, mountPath: /tmp}
      volumes:
        - {name: pillion-config, configMap: {name: pillion-config}}
        - {name: pillion-rules, configMap: {name: pillion-rules}}
        - {name: pillion-data, emptyDir: {sizeLimit: 2Gi}}
        - {name: pillion-bundle, emptyDir: {sizeLimit: 8Mi}}
        - {name: pillion-tmp, emptyDir: {sizeLimit: 256Mi}}
