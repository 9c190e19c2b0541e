# A service that takes {"sql": "…"}. Put in your own URL, dialect and tables.
version: 1

capabilities:
  sql_gateway:
    description: Run one SELECT on products and stock.
    match: {method: POST, url: "https://sql.example/query"}
    roles: [assistant]
    sql: {field: sql, dialect: postgres, tables: [products, stock], max_rows: 1000}
    mask: {response: [all]}
    limit: {qps: 5, burst: 10}
    timeout: {read: 30s}

tests:
  - {roles: assistant, call: "POST https://sql.example/query", data: {sql: SELECT * FROM stock}, expect: allow}
  - {roles: assistant, call: "POST https://sql.example/query", data: {sql: SELECT * FROM users}, expect: sql_refused}
  - {roles: assistant, call: "POST https://sql.example/query", data: {sql: SELECT 1; DROP TABLE stock}, expect: sql_refused}
