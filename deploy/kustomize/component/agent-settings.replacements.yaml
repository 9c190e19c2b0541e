- source: {name: pillion-agent-settings, fieldPath: data.proxy}
  targets:
    - select: {annotationSelector: pillion/guarded}
      options: {create: true}
      fieldPaths:
        - spec.template.spec.containers.*.env.[name=HTTP_PROXY].value
        - spec.template.spec.containers.*.env.[name=HTTPS_PROXY].value
        - spec.template.spec.containers.*.env.[name=http_proxy].value
        - spec.template.spec.containers.*.env.[name=https_proxy].value
        - spec.template.spec.containers.*.env.[name=grpc_proxy].value
- source: {name: pillion-agent-settings, fieldPath: data.exceptions}
  targets:
    - select: {annotationSelector: pillion/guarded}
      options: {create: true}
      fieldPaths:
        - spec.template.spec.containers.*.env.[name=NO_PROXY].value
        - spec.template.spec.containers.*.env.[name=no_proxy].value
- source: {name: pillion-agent-settings, fieldPath: data.bundle}
  targets:
    - select: {annotationSelector: pillion/guarded}
      options: {create: true}
      fieldPaths:
        - spec.template.spec.containers.*.env.[name=SSL_CERT_FILE].value
        - spec.template.spec.containers.*.env.[name=REQUESTS_CA_BUNDLE].value
        - spec.template.spec.containers.*.env.[name=CURL_CA_BUNDLE].value
        - spec.template.spec.containers.*.env.[name=GIT_SSL_CAINFO].value
        - spec.template.spec.containers.*.env.[name=NODE_EXTRA_CA_CERTS].value
        - spec.template.spec.containers.*.env.[name=AWS_CA_BUNDLE].value
        - spec.template.spec.containers.*.env.[name=PIP_CERT].value
        - spec.template.spec.containers.*.env.[name=GRPC_DEFAULT_SSL_ROOTS_FILE_PATH].value
- source: {name: pillion-agent-settings, fieldPath: data.folder}
  targets:
    - select: {annotationSelector: pillion/guarded}
      options: {create: true}
      fieldPaths:
        - spec.template.spec.containers.*.volumeMounts.[name=pillion-bundle].mountPath
# A scalar that a replacement creates is text to any later patch. One that takes the place of a map keeps its type.
- source: {name: pillion-agent-settings, fieldPath: data.placeholder}
  targets:
    - select: {annotationSelector: pillion/guarded}
      options: {create: true}
      fieldPaths:
        - spec.template.spec.containers.*.volumeMounts.[name=pillion-bundle].readOnly
        - spec.template.spec.containers.*.securityContext.allowPrivilegeEscalation
        - spec.template.spec.containers.*.securityContext.runAsNonRoot
        - spec.template.spec.initContainers.*.securityContext.allowPrivilegeEscalation
        - spec.template.spec.initContainers.*.securityContext.runAsNonRoot
- source: {name: pillion-agent-settings, fieldPath: data.readOnly}
  targets:
    - select: {annotationSelector: pillion/guarded}
      options: {create: true}
      fieldPaths:
        - spec.template.spec.containers.*.volumeMounts.[name=pillion-bundle].readOnly
- source: {name: pillion-agent-settings, fieldPath: data.escalation}
  targets:
    - select: {annotationSelector: pillion/guarded}
      options: {create: true}
      fieldPaths:
        - spec.template.spec.containers.*.securityContext.allowPrivilegeEscalation
        - spec.template.spec.initContainers.*.securityContext.allowPrivilegeEscalation
# A container's own setting would override the pod's.
- source: {name: pillion-agent-settings, fieldPath: data.nonRoot}
  targets:
    - select: {annotationSelector: pillion/guarded}
      options: {create: true}
      fieldPaths:
        - spec.template.spec.containers.*.securityContext.runAsNonRoot
        - spec.template.spec.initContainers.*.securityContext.runAsNonRoot
- source: {name: pillion-agent-settings, fieldPath: data.lockdownNonRoot}
  targets:
    - select: {annotationSelector: pillion/guarded}
      fieldPaths:
        - spec.template.spec.initContainers.[name=pillion-lockdown].securityContext.runAsNonRoot
