version: 1

agents:
  support-bot: {token_env: SUPPORT_BOT_TOKEN, roles: [support]}

operators:
  shift-lead: {token_env: SHIFT_LEAD_TOKEN, roles: [approver, auditor]}

capabilities:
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
