version: 1

agents:
  support-bot: {token_env: SUPPORT_BOT_TOKEN, roles: [support], asserts: [conversation, user]}

operators:
  shift-lead: {token_env: SHIFT_LEAD_TOKEN, roles: [approver, auditor]}

capabilities:
  read_inbox:
    description: Read the support inbox, which anyone can write to.
    match: {method: GET, url: "https://shop.example/inbox"}
    roles: [support]
    labels: [untrusted]
    trusted_fields: [sender]

  send_email:
    description: Send a message. After the inbox has been read, only to someone that the user or a sender field named.
    match: {method: POST, url: "https://shop.example/emails"}
    roles: [support]
    approval: none
    destinations: [to]

  cancel_order:
    description: Cancel one of the end user's own orders.
    match: {method: POST, url: "https://shop.example/cancellations"}
    roles: [support]
    approval: none
    facts:
      order: {capability: query_order, args: {id: args.order}}
    require:
      - that: facts.order.email == user.id
        message: That order belongs to another customer.

  query_order:
    description: Look up one order by its number.
    match: {method: GET, url: "https://shop.example/orders/{id}"}
    roles: [support]
    limit: {qps: 1, burst: 10}
    headers: {X-Api-Key: {value_env: SHOP_KEY}}
    mask: {response: [phone, email], fields: [customer]}

  run_report:
    description: Run one SELECT on the orders.
    match: {method: POST, url: "https://shop.example/query"}
    roles: [support]
    sql: {field: sql, dialect: sqlite, tables: [orders]}

  create_ticket:
    description: Open a support ticket.
    match: {method: POST, url: "https://shop.example/tickets"}
    roles: [support]
    approval: none

  ship:
    description: Send a replacement.
    match: {method: POST, url: "https://shop.example/shipments"}
    roles: [support]
    approval: none
    timeout: {read: 300ms}

  refund:
    description: Refund an order. It waits for an approver.
    match: {method: POST, url: "https://shop.example/refunds"}
    roles: [support]

  find_customer:
    description: One of the two tools of the shop's MCP server.
    match: {url: "https://shop.example/mcp", tool: find_customer}
    roles: [support]
    effect: read
    mask: {response: [phone]}
