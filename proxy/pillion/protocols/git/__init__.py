"""git's smart HTTP protocol. It is read as strictly as git reads it, and within bounds on what it may expand to."""
