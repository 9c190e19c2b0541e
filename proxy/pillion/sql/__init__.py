"""Judges SQL: text in, verdict or text out. No I/O, and no knowledge of calls."""
