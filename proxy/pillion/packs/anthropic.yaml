# The Anthropic API: messages only. Files, batches and the admin API stay closed.
# To keep the key from the agent, add to each capability:
#   headers: {X-Api-Key: {value_env: ANTHROPIC_API_KEY}}
version: 1

capabilities:
  anthropic_messages: &inference
    description: Ask a model.
    match: {method: POST, url: "https://api.anthropic.com/v1/messages"}
    roles: [assistant]
    effect: read
    timeout: {read: 10m}
    limit: {qps: 10, burst: 20}
    mask: {request: [secret, card]}
  anthropic_count_tokens:
    <<: *inference
    description: Count a request's tokens.
    match: {method: POST, url: "https://api.anthropic.com/v1/messages/count_tokens"}
  anthropic_models:
    description: List the models.
    match: {method: GET, url: "https://api.anthropic.com/v1/models/**"}
    roles: [assistant]

tests:
  - {roles: assistant, call: "POST https://api.anthropic.com/v1/messages?beta=true", data: {model: m}, expect: allow}
  - {roles: assistant, call: "POST https://api.anthropic.com/v1/messages/batches", expect: not_allowed}
  - {roles: assistant, call: "GET https://api.anthropic.com/v1/organizations/api_keys", expect: not_allowed}
