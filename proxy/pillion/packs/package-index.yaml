# Install packages from PyPI and npm, and publish none. Put a package's name in place of {name} to narrow it.
version: 1

capabilities:
  pypi_index:
    description: List the releases of a Python package.
    match: {method: [GET, HEAD], url: "https://pypi.org/simple/{name}/"}
    roles: [assistant]
  pypi_files:
    description: Download a Python package.
    match: {method: [GET, HEAD], url: "https://files.pythonhosted.org/packages/**"}
    roles: [assistant]
  npm:
    description: List the releases of a JavaScript package, or download one.
    match: {method: [GET, HEAD], url: "https://registry.npmjs.org/{name}/**", encoded_slash: true}   # @scope%2fname
    roles: [assistant]

tests:
  - {roles: assistant, call: "GET https://pypi.org/simple/requests/", expect: allow}
  - {roles: assistant, call: "GET https://files.pythonhosted.org/packages/f9/9b/requests.whl", expect: allow}
  - {roles: assistant, call: "GET https://registry.npmjs.org/@types%2fnode", expect: allow}
  - {roles: assistant, call: "GET https://registry.npmjs.org/undici/-/undici-7.0.0.tgz", expect: allow}
  - {roles: assistant, call: "POST https://upload.pypi.org/legacy/", expect: not_allowed}
  - {roles: assistant, call: "PUT https://registry.npmjs.org/undici", expect: not_allowed}
