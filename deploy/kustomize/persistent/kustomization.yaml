# Keeps the data folder of one Deployment with one replica on a volume. List it after the component.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [claim.yaml]

patches:
  - path: volume.patch.yaml
    target: {kind: Deployment, annotationSelector: pillion/guarded}
