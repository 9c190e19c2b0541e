"""gRPC through the proxy: its framing, its statuses, and its messages as values that guards can read."""
