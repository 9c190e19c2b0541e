# Clone one repository, and push to the agent's own branches. Put your repository's URL in place of this one.
version: 1

capabilities:
  git:
    description: Clone and fetch the repository, and push to a branch under agent/.
    match: {url: "https://git.example/shop/site.git/**"}
    roles: [assistant]
    git: {push: ["refs/heads/agent/*"]}
    mask: {request: [secret]}   # a push that adds a secret is refused
    timeout: {read: 5m}
    # headers: {Authorization: {value_env: GIT_CREDENTIALS, prefix: "Basic "}}   # USER:TOKEN in base64

tests:
  - {roles: assistant, call: "GET https://git.example/shop/site.git/info/refs?service=git-upload-pack", expect: allow}
  - {roles: assistant, call: "push https://git.example/shop/site.git refs/heads/agent/fix", expect: approval_pending}
  - {roles: assistant, call: "push https://git.example/shop/site.git refs/heads/main", expect: not_allowed}
  - {roles: assistant, call: "push https://git.example/shop/site.git +refs/heads/agent/fix", expect: not_allowed}
  - {roles: assistant, call: "push https://git.example/shop/site.git :refs/heads/agent/fix", expect: not_allowed}
