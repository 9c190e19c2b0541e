"""The data folder: private files, keys, and versioned SQLite databases."""
