"""What sidecars share, through Redis and PostgreSQL. Imported only where `shared` is configured."""
