- source: {name: pillion-agent-settings, fieldPath: data.proxy}
  targets:
    - select: {kind: Deployment, labelSelector: pillion!=skip}
      options: {create: true}
      fieldPaths:
        - spec.template.spec.containers.*.env.[name=HTTP_PROXY].value
        - spec.template.spec.containers.*.env.[name=HTTPS_PROXY].value
        - spec.template.spec.containers.*.env.[name=http_proxy].value
        - spec.template.spec.containers.*.env.[name=https_proxy].value
- source: {name: pillion-agent-settings, fieldPath: data.exceptions}
  targets:
    - select: {kind: Deployment, labelSelector: pillion!=skip}
      options: {create: true}
      fieldPaths:
        - spec.template.spec.containers.*.env.[name=NO_PROXY].value
        - spec.template.spec.containers.*.env.[name=no_proxy].value
- source: {name: pillion-agent-settings, fieldPath: data.bundle}
  targets:
    - select: {kind: Deployment, labelSelector: pillion!=skip}
      options: {create: true}
      fieldPaths:
        - spec.template.spec.containers.*.env.[name=SSL_CERT_FILE].value
        - spec.template.spec.containers.*.env.[name=REQUESTS_CA_BUNDLE].value
        - spec.template.spec.containers.*.env.[name=CURL_CA_BUNDLE].value
        - spec.template.spec.containers.*.env.[name=GIT_SSL_CAINFO].value
        - spec.template.spec.containers.*.env.[name=NODE_EXTRA_CA_CERTS].value
- source: {name: pillion-agent-settings, fieldPath: data.folder}
  targets:
    - select: {kind: Deployment, labelSelector: pillion!=skip}
      options: {create: true}
      fieldPaths:
        - spec.template.spec.containers.*.volumeMounts.[name=pillion-bundle].mountPath
- source: {name: pillion-agent-settings, fieldPath: data.readOnly}
  targets:
    - select: {kind: Deployment, labelSelector: pillion!=skip}
      options: {create: true}
      fieldPaths:
        - spec.template.spec.containers.*.volumeMounts.[name=pillion-bundle].readOnly
- source: {name: pillion-agent-settings, fieldPath: data.escalation}
  targets:
    - select: {kind: Deployment, labelSelector: pillion!=skip}
      options: {create: true}
      fieldPaths:
        - spec.template.spec.containers.*.securityContext.allowPrivilegeEscalation
        - spec.template.spec.initContainers.*.securityContext.allowPrivilegeEscalation
