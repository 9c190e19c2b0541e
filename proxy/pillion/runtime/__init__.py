"""Builds the sidecar from its config, and keeps it running."""
