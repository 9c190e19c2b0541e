"""Edits rules from the console: drafts, their checks, trials, and publishing by a second operator."""
