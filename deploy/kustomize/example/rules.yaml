version: 1
agents:
  agent: {roles: [assistant]}
operators:
  on-call: {token_env: PILLION_TOKEN, roles: [approver, auditor]}
capabilities:
  read_pages:
    description: Read any page of example.com.
    match: {method: GET, url: "https://example.com/**"}
    roles: [assistant]
