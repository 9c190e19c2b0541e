version: 1

agents:
  # It needs no token while it is the default_agent. Give it one with `token_env: SUPPORT_BOT_TOKEN`.
  support-bot: {roles: [support], attributes: {region: east}}

operators:
  shift-lead: {token_env: SHIFT_LEAD_TOKEN, roles: [approver, auditor]}
