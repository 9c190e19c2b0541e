"""Pillion: a sidecar proxy that guards every call an AI agent makes."""

from typing import TYPE_CHECKING, Any

from pillion.connectors.connector import Caller, Connector, Invocation, Offer, ToolError, Unavailable
from pillion.tools import tool

if TYPE_CHECKING:
    from pillion.flows.node import Node, Step

__all__ = ["Caller", "Connector", "Invocation", "Node", "Offer", "Step", "ToolError", "Unavailable", "tool"]


def __getattr__(name: str) -> Any:
    """Imports a public name on first use, so that a sidecar without flows loads none of their code."""
    if name not in __all__:
        raise AttributeError(f"module 'pillion' has no attribute {name!r}")
    from pillion.flows import node

    return getattr(node, name)
