"""Pillion: a sidecar proxy that guards every call an AI agent makes."""

from pillion.connectors.connector import Caller, Connector, Invocation, Offer, ToolError, Unavailable
from pillion.tools import tool

__all__ = ["Caller", "Connector", "Invocation", "Offer", "ToolError", "Unavailable", "tool"]
