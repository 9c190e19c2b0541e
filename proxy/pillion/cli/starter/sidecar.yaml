version: 1
listen: 127.0.0.1:8118            # agents
admin: {listen: 127.0.0.1:8119}   # probes, metrics and operators
rules: rules
data: .pillion                    # audit, tasks and keys: keep it from the agent, and out of version control

# Who a caller on this machine is when it shows no token. Remove this once the agent has a token_env.
default_agent: my-agent
