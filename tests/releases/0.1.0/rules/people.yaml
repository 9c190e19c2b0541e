
version: 1
agents:
  bot: {token_env: BOT_TOKEN, roles: [support], attributes: {region: east}}
  other: {token_env: OTHER_TOKEN, roles: [sales]}
operators:
  lead: {token_env: LEAD_TOKEN, roles: [approver, auditor]}
  clerk: {token_env: CLERK_TOKEN, roles: [auditor]}
