"""The listener for ordinary PostgreSQL clients."""
