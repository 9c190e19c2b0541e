"""The formats of model providers. `providers.py` has one row for each."""
