"""Judges calls without sending them, for rule tests, `explain` and `replay`."""
