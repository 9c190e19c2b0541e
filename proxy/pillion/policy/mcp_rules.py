"""What rules mean on an MCP server, where one URL carries every tool."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

from pillion.call import Effect
from pillion.policy.capability import Capability
from pillion.policy.data_scope import Mask
from pillion.wire import exact_json

SESSION = "mcp"  # stands for the capability in the audit of the protocol's own messages
_PINNED = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")


def pin_of(tool: dict[str, Any]) -> str:
    definition = exact_json.dumps({key: tool[key] for key in _PINNED if tool.get(key)}, sort_keys=True)
    return "sha256:" + hashlib.sha256(definition.encode()).hexdigest()


def climbs(uri: str) -> bool:
    """Whether a resource's URI could lead out of the pattern that it seems to match."""
    return bool(re.search(r"(?i)(?:^|[/\\]|%(?:25)?(?:2f|5c))(?:\.|%(?:25)?2e){2}(?![\w.-])", uri))


def session_capability(held: Sequence[Capability], roles: tuple[str, ...]) -> Capability:
    """For messages that belong to no one tool: with the headers, and under the masks, of all that the agent holds."""
    first = held[0]
    masks = [mask for capability in held if (mask := capability.mask_of(roles))]
    unmasked = [kind for capability in held for kind in capability.unmask]
    return Capability.model_construct(
        name=SESSION,
        place=first.place,
        match=first.match,
        roles=first.roles,
        effect=Effect.READ,
        timeout=max((capability.timeout for capability in held), key=lambda timeout: timeout.read),
        headers={name: value for capability in reversed(held) for name, value in capability.headers.items()},
        identify=any(capability.identify for capability in held),
        mask=all_of(masks, unmasked) if masks or unmasked else None,
        approval=None,
        loop=None,
    )


def all_of(masks: Sequence[Mask], more_kinds: Iterable[str]) -> Mask:
    return Mask.model_construct(
        request=tuple({kind for mask in masks for kind in mask.request}),
        response=tuple({*more_kinds, *(kind for mask in masks for kind in mask.response)}),
        fields=tuple({field for mask in masks for field in mask.fields}),
        patterns={name: pattern for mask in masks for name, pattern in mask.patterns.items()},
        style={label: style for mask in masks for label, style in mask.style.items() if style != "block"},
    )
