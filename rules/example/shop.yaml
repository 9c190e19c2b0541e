version: 1

capabilities:
  query_order:
    description: Look up one order by its number.
    match: {method: GET, url: "https://shop.example/orders/{id}"}
    roles: [support]
    limit: {qps: 20, burst: 40}
    mask: {response: [phone, email, card], fields: [customer.name, address]}

  run_report:
    description: Run one SELECT on orders and customers.
    match: {method: POST, url: "https://bi.example/query"}
    roles: [support]
    sql:
      field: sql
      dialect: postgres
      tables: [orders, customers]
      row_filter: {orders: "region = :region"}
      mask_columns: [customers.phone]
      max_rows: 1000

  create_ticket:
    description: Open a support ticket.
    match: {method: POST, url: "https://crm.example/tickets"}
    roles: [support]
    approval: none

  refund:
    description: Refund an order.
    match: {method: POST, url: "https://shop.example/refunds"}
    roles: [support]
    when: args.amount > 0 && args.amount <= 500
    budget: {argument: amount, max: 2000, per: 24h}

deny:
  - {url: "https://shop.example/orders/internal-*", description: Internal orders are for staff only.}

tests:
  - {agent: support-bot, call: "GET https://shop.example/orders/7", expect: allow}
  - {agent: support-bot, call: "DELETE https://shop.example/orders/7", expect: not_allowed}
  - {agent: support-bot, call: "GET https://shop.example/orders/internal-1", expect: not_allowed}
  - {agent: support-bot, call: "POST https://bi.example/query", data: {sql: DROP TABLE orders}, expect: sql_refused}
  - {agent: support-bot, call: "POST https://shop.example/refunds", data: {amount: 20}, expect: approval_pending}
