{{- $scheme := ternary "HTTPS" "HTTP" (ne .Values.tlsSecret "") }}
{{- $ports := include "pillion.ports" . | fromJson }}
{{- $keys := dict "tls" .Values.tlsSecret "ca" .Values.caSecret "files" .Values.filesSecret }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: {{ .Release.Name }} }
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ .Release.Name }}-admin
  selector:
    matchLabels: {app.kubernetes.io/name: pillion, app.kubernetes.io/instance: {{ .Release.Name }} }
  template:
    metadata:
      labels: {app.kubernetes.io/name: pillion, app.kubernetes.io/instance: {{ .Release.Name }} }
      annotations: # some keys of the config need a restart
        checksum/config: {{ toJson .Values.config | sha256sum | quote }}
    spec:
      automountServiceAccountToken: {{ ne .Values.serviceAccountName "" }}
      {{- with .Values.serviceAccountName }}
      serviceAccountName: {{ . | quote }}
      {{- end }}
      terminationGracePeriodSeconds: 70
      securityContext: {fsGroup: 8118, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: pillion
          image: {{ .Values.image | quote }}
          args: [run, -c, /etc/pillion/config/sidecar.yaml]
          envFrom:
            - secretRef: {name: {{ .Values.secret }}, optional: true}
          ports:
            {{- range $name, $port := $ports }}
            - {name: {{ $name }}, containerPort: {{ $port }} }
            {{- end }}
          resources: {{ toJson .Values.resources }}
          lifecycle: # so that the Service stops sending calls first
            preStop: {exec: {command: [sleep, "5"]}}
          startupProbe:
            httpGet: {path: /readyz, port: {{ $ports.admin }}, scheme: {{ $scheme }} }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $ports.admin }}, scheme: {{ $scheme }} }
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $ports.admin }}, scheme: {{ $scheme }} }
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
            - {name: config, mountPath: /etc/pillion/config, readOnly: true}
            - {name: rules, mountPath: /etc/pillion/rules, readOnly: true}
            - {name: data, mountPath: /var/lib/pillion}
            - {name: tmp, mountPath: /tmp}
            {{- range $name, $secret := $keys }}{{ if $secret }}
            - {name: {{ $name }}, mountPath: /etc/pillion/{{ $name }}, readOnly: true}
            {{- end }}{{ end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}-config}}
        - {name: rules, configMap: {name: {{ .Values.rulesConfigMap | default (print .Release.Name "-rules") }} }}
        - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
        {{- range $name, $secret := $keys }}{{ if $secret }}
        - {name: {{ $name }}, secret: {secretName: {{ $secret }} }}
        {{- end }}{{ end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.storage.size }} }}
        {{- with .Values.storage.className }}
        storageClassName: {{ . }}
        {{- end }}
