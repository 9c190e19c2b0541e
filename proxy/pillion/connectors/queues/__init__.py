"""Message brokers: publishing with confirmation, and subscribing."""
