"""One reader for each format, so that a masked body is still valid and the rest of it keeps its bytes."""
