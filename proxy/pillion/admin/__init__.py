"""The operators' listener. Agents can reach it too, so all that reads data or changes state needs a token."""
