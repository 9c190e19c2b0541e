# Adds Pillion to each workload that does not have the label `pillion: skip`. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [agent-settings.yaml]

configMapGenerator:
  - name: pillion-config
    files: [sidecar.yaml]
    options: {disableNameSuffixHash: true} # so that an edit is reloaded, and restarts nothing

patches:
  - path: sidecar.patch.yaml
    target: {kind: Deployment|StatefulSet|DaemonSet|ReplicaSet|Job, labelSelector: pillion!=skip}
  # These keep their pods at another path. The build fails with this text, rather than leave one unguarded.
  - target: {kind: CronJob|Pod|ReplicationController|Rollout, labelSelector: pillion!=skip}
    patch: |
      - {op: remove, path: "/Pillion cannot guard this kind. Use a Deployment or a Job, or give it the label pillion=skip"}

# A patch would have to know the names of the agent's containers; these do not.
replacements:
  - path: agent-settings.replacements.yaml
