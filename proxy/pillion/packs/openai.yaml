# The OpenAI API: inference only. Files, fine-tuning, batches and account settings stay closed.
# To keep the key from the agent, add to each capability:
#   headers: {Authorization: {value_env: OPENAI_API_KEY, prefix: "Bearer "}}
version: 1

capabilities:
  openai_chat: &inference
    description: Ask a model.
    match: {method: POST, url: "https://api.openai.com/v1/chat/completions"}
    roles: [assistant]
    effect: read
    timeout: {read: 10m}
    limit: {qps: 10, burst: 20}
    mask: {request: [secret, card]}
  openai_responses:
    <<: *inference
    match: {method: POST, url: "https://api.openai.com/v1/responses"}
  openai_embeddings:
    <<: *inference
    description: Turn text into vectors.
    match: {method: POST, url: "https://api.openai.com/v1/embeddings"}
  openai_models:
    description: List the models.
    match: {method: GET, url: "https://api.openai.com/v1/models/**"}
    roles: [assistant]

tests:
  - {roles: assistant, call: "POST https://api.openai.com/v1/chat/completions", data: {model: m}, expect: allow}
  - {roles: assistant, call: "POST https://api.openai.com/v1/responses", data: {model: m}, expect: allow}
  - {roles: assistant, call: "GET https://api.openai.com/v1/models", expect: allow}
  - {roles: assistant, call: "POST https://api.openai.com/v1/files", expect: not_allowed}
  - {roles: assistant, call: "DELETE https://api.openai.com/v1/models/mine", expect: not_allowed}
