"""A sample shop, a real sidecar, and a scripted agent."""
