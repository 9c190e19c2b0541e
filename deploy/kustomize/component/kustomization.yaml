# Adds Pillion to each Deployment that does not have the label `pillion: skip`. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [agent-settings.yaml]

configMapGenerator:
  - name: pillion-config
    files: [sidecar.yaml]
    options: {disableNameSuffixHash: true} # so that an edit is reloaded, and restarts nothing

patches:
  - path: sidecar.patch.yaml
    target: {kind: Deployment, labelSelector: pillion!=skip}

# A patch would have to know the names of the agent's containers; these do not.
replacements:
  - path: agent-settings.replacements.yaml
