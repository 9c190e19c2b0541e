# Until rules are mounted over this folder, every call is refused.
version: 1
