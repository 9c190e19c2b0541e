"""Alerts on an agent's behaviour, the notifications that they send, and degradations."""
