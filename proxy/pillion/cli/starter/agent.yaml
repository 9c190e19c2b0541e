# A call that no capability allows is refused. Edits take effect within a second; `pillion check` tries them first.
version: 1

agents:
  my-agent: {roles: [assistant]}

operators:
  # Set PILLION_TOKEN to a long random text for both `pillion run` and `pillion tasks`.
  me: {token_env: PILLION_TOKEN, roles: [approver, auditor]}

capabilities:
  read_pages:
    description: Read any page of example.com.
    match: {method: GET, url: "https://example.com/**"}
    roles: [assistant]
    limit: {qps: 5, burst: 10}
    mask: {response: [all]}

  post_comment:
    description: Leave a comment. As a write, it waits for an operator, and is sent at most once.
    match: {method: POST, url: "https://example.com/comments"}
    roles: [assistant]

tests:
  - {agent: my-agent, call: "GET https://example.com/", expect: allow}
  - {agent: my-agent, call: "POST https://example.com/comments", expect: approval_pending}
  - {agent: my-agent, call: "DELETE https://example.com/comments", expect: not_allowed}
