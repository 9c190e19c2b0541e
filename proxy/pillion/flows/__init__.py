"""Agents assembled in YAML. A flow is a client of the pipeline: each step is a call of the agent that invoked it."""
