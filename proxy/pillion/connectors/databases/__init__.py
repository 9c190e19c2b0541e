"""Databases: named statements, free SQL in read-only mode, and a table's new rows."""
