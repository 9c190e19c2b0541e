"""The capability for an MCP server's messages that belong to no one tool."""

from collections.abc import Iterable, Sequence
from typing import Self

from pillion.policy.data_scope import Mask
from pillion.policy.proxied import McpCapability, ProxiedCapability, derived_from

SESSION = "mcp"  # stands for the capability in the audit of the protocol's own messages


def session_capability(held: Sequence[McpCapability], roles: tuple[str, ...]) -> ProxiedCapability:
    """Builds the capability for an MCP session's own messages.

    It has the headers and the masks of all the capabilities that the agent holds on the server.
    """
    first, masks = held[0], [mask for capability in held if (mask := capability.mask_of(roles))]
    unmasked = [kind for capability in held for kind in capability.unmask]
    keys = {
        "match": first.match,
        "roles": list(first.roles),
        "effect": "read",
        "timeout": max((capability.timeout for capability in held), key=lambda timeout: timeout.read),
        "headers": {name: value for capability in reversed(held) for name, value in capability.headers.items()},
        "exchange": next((capability.exchange for capability in held if capability.exchange), None),
        "identify": any(capability.identify for capability in held),
        "mask": all_of(masks, unmasked) if masks or unmasked else None,
        "approval": "none",
        "loop": "none",
    }
    return derived_from(first, SESSION, keys)


def all_of(masks: Sequence[Mask], more_kinds: Iterable[str]) -> Mask:
    """Joins masks into one that hides whatever any of them does."""
    return JoinedMask(
        request=tuple({kind for mask in masks for kind in mask.request}),
        response=tuple({*more_kinds, *(kind for mask in masks for kind in mask.response)}),
        fields=tuple({field for mask in masks for field in mask.fields}),
        patterns={name: pattern for mask in masks for name, pattern in mask.patterns.items()},
        style={label: style for mask in masks for label, style in mask.style.items() if style != "block"},
    )


class JoinedMask(Mask):
    """Its kinds may be named by other rules' masks, and any of its lists may be empty."""

    request: tuple[str, ...] = ()
    response: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()

    def _names_are_known(self) -> Self:  # type: ignore[override]
        return self
