"""Each protocol turns bytes into an `Operation`, and has its own kinds of `Result`. There is no I/O or policy here."""
