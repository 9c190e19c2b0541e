capabilities:
  chat:
    connector: llm
    roles:
    - support
  customer:
    connector: shop
    mask:
      response: phone
      style: token
    request:
      path: /customer
    roles:
    - support
  held:
    connector: shop
    params:
      n: {}
    request:
      method: POST
      path: /held
    retry: &id001
      keep: 9000d
      window: 9000d
    roles:
    - support
  lost:
    approval: none
    connector: shop
    params:
      n: {}
    request:
      method: POST
      path: /lost
    retry: *id001
    roles:
    - support
  refund:
    approval: none
    budget:
      argument: n
      max: 100
      per: 9000d
    connector: shop
    params:
      n: {}
    request:
      method: POST
      path: /refunds
    retry: *id001
    roles:
    - support
  search:
    connector: notes
    roles:
    - support
  text:
    approval: none
    connector: shop
    params:
      n: {}
    request:
      method: POST
      path: /texts
    retry: *id001
    roles:
    - support
    unmask: phone
  ticket:
    match:
      method: POST
      url: http://127.0.0.1:9/tickets
    retry: *id001
    roles:
    - support
flows:
  ask:
    model: chat
    nodes:
      think:
        tools: held
        type: react
    roles: support
version: 1
