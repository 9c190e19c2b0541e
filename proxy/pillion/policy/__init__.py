"""Turns sidecar.yaml and the rule files into one validated, immutable `Policy`, and matches calls against it."""
