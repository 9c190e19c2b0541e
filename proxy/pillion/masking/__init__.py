"""Finds sensitive values and hides them. Text in, text out: no I/O, and no knowledge of calls."""
