version: 1
agents:
  planner: {roles: [planning], token_env: PLANNER_TOKEN}
operators:
  shift-lead: {roles: [auditor], token_env: PILLION_TOKEN}

capabilities:
  chat:
    connector: llm
    roles: [planning]
    tokens: {max: 500000, per: 24h}
    mask: {request: [all]}
  line_output:
    description: How many units a production line made last week.
    connector: production
    params: &line {line: {type: integer, description: The line's number.}}
    query: >
      SELECT sum(units) AS units_made FROM output WHERE line = :line
      AND day BETWEEN date('now', 'weekday 0', '-13 days') AND date('now', 'weekday 0', '-7 days')
    roles: [planning]
  fault_rate:
    description: The fault rate of a production line last week.
    connector: quality
    params: *line
    query: >
      SELECT round(100.0 * sum(Faulty) / sum(Inspected), 1) AS fault_rate_percent FROM quality WHERE Line = :line
      AND Day BETWEEN date('now', 'weekday 0', '-13 days') AND date('now', 'weekday 0', '-7 days')
    roles: [planning]
  search_notes:
    description: Searches the maintenance notes for the causes of faults and lost output.
    connector: notes
    mask: {response: [phone]}
    roles: [planning]
  weekly_target: {connector: planning, effect: read, roles: [planning]}
  line_status: {connector: plant, effect: read, roles: [planning]}

flows:
  line_report:
    description: Answers a question about one production line, from every system that knows of it.
    roles: [planning]
    model: chat
    params:
      question: {type: string, description: What the user asked.}
      line: {type: integer, description: The line's number.}
    nodes:
      report:
        type: gather
        max_output: 200
        temperature: 0
        sources:
          output: {capability: line_output, args: &args {line: "{{ args.line }}"}}
          quality: {capability: fault_rate, args: *args}
          # These three only add context, so no judge is asked whether the question needs them.
          notes: {capability: search_notes, args: {query: "{{ args.question }}", limit: 2}, reflect: false}
          target: {capability: weekly_target, args: *args, reflect: false}
          status: {capability: line_status, args: *args, reflect: false}

tests:
  - {agent: planner, call: invoke line_report, data: {question: "How did it go?", line: 3}, expect: allow}
