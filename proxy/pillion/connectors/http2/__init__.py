"""HTTP/2, which is imported with the first connection that speaks it."""
