"""Capabilities that a connector serves, as an agent lists and invokes them."""
