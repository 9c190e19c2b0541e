"""Python functions as tools. They run in the sidecar's process, with its rights."""
