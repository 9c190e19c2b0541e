# Read any repository on GitHub, and change none. Put your organisation in place of {owner} to narrow it.
version: 1

capabilities:
  github_repos:
    description: Read a repository through the REST API.
    match: {method: [GET, HEAD], url: "https://api.github.com/repos/{owner}/{repo}/**", encoded_slash: true}
    roles: [assistant]
    timeout: {read: 30s}
  github_search:
    description: Search code, repositories and their discussions.
    match: {method: GET, url: "https://api.github.com/search/*"}
    roles: [assistant]
    timeout: {read: 30s}
  github_graphql:
    description: Run a GraphQL query, and no mutation.
    match: {method: POST, url: "https://api.github.com/graphql"}
    roles: [assistant]
    graphql: true
    effect: read
    timeout: {read: 30s}
  github_raw:
    description: Fetch one file.
    match: {method: [GET, HEAD], url: "https://raw.githubusercontent.com/{owner}/**"}
    roles: [assistant]
  github_archives:
    description: Fetch a snapshot.
    match: {method: GET, url: "https://codeload.github.com/{owner}/**"}
    roles: [assistant]
    timeout: {read: 60s}
  git_refs:
    description: The first step of a clone or a fetch.
    match: {method: GET, url: "https://github.com/{owner}/{repo}/info/refs"}
    roles: [assistant]
    params: {service: {enum: [git-upload-pack]}}
    timeout: {read: 30s}
  git_fetch:
    description: The second step, which is a POST that only reads. A push is git-receive-pack.
    match: {method: POST, url: "https://github.com/{owner}/{repo}/git-upload-pack"}
    roles: [assistant]
    effect: read
    timeout: {read: 5m}

tests:
  - {roles: assistant, call: "GET https://api.github.com/repos/o/r", expect: allow}
  - {roles: assistant, call: "GET https://github.com/o/r.git/info/refs?service=git-upload-pack", expect: allow}
  - {roles: assistant, call: "POST https://github.com/o/r.git/git-upload-pack", expect: allow}
  - {roles: assistant, call: "GET https://github.com/o/r.git/info/refs?service=git-receive-pack", expect: bad_arguments}
  - {roles: assistant, call: "POST https://github.com/o/r.git/git-receive-pack", expect: not_allowed}
  - {roles: assistant, call: "PATCH https://api.github.com/repos/o/r", expect: not_allowed}
  - {roles: assistant, call: "POST https://api.github.com/graphql", data: {query: "{ viewer { login } }"}, expect: allow}
  - {roles: assistant, call: "POST https://api.github.com/graphql", data: {query: "mutation { a }"}, expect: not_allowed}
