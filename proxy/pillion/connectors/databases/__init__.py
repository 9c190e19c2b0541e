"""Databases: named statements, free SQL behind a read-only wall, and a table's new rows."""
