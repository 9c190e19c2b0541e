# The platform team's file. What agents may do is in rules/example. docs/reference.md lists every key.
version: 1
listen: 127.0.0.1:8118
admin: {listen: 127.0.0.1:8119}
rules: rules/example
data: .pillion

# Who a caller on this machine is when it shows no token.
default_agent: support-bot

connectors:
  crm: {type: http, base_url: "https://crm.example"}
