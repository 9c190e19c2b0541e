resources: [deployment.yaml]
components: [../component]

configMapGenerator:
  - name: pillion-rules
    files: [rules.yaml]
    options: {disableNameSuffixHash: true}

images:
  - {name: pillion, newName: registry.example/pillion}
