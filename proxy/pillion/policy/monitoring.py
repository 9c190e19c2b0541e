"""The capability under which an agent in monitor mode makes a call that no rule of its own allows."""

from typing import TYPE_CHECKING

from pillion.policy.connectors import Web
from pillion.policy.data_scope import Mask
from pillion.policy.match import SAFE_METHODS
from pillion.policy.patterns import UrlPattern
from pillion.policy.proxied import McpCapability, ProxiedCapability, derived_from
from pillion.policy.sessions import all_of

if TYPE_CHECKING:
    from pillion.policy.policy import Policy
from pillion.policy.rules import Agent
from pillion.wire.url import Url

UNLISTED = "unlisted"


_PATIENT = {"connect": "10s", "read": "10m"}  # it must not break what it only watches


def unlisted_capability(
    policy: "Policy", agent: Agent, method: str, url: Url, *, is_websocket: bool = False
) -> ProxiedCapability | None:
    """Builds the capability for a call that monitor mode lets through without a rule.

    It has the masks of every rule on that URL, whoever holds it, and the credentials of none that it does not.
    """
    bounds = policy.bounds_on(url)
    if bounds is None or any(each.methods and method not in each.methods for each in bounds):
        return None
    if any((each.approval and method not in SAFE_METHODS) or (is_websocket and not each.websockets) for each in bounds):
        return None
    others, is_mcp = policy.matcher.near(url), policy.matcher.is_mcp(url)
    if any(each.sql and (each.sql.mask_columns or each.sql.row_filter) for each in others):
        return None
    host = url.host if (url.host, url.port) in _written_out(policy) else "*"
    key = UNLISTED, agent.name, agent.roles, host, is_mcp, *map(id, bounds), tuple(each.name for each in others)
    if key not in policy.derived_capabilities:
        masks = [mask for each in others for mask in each.masks]
        masks += [Mask.model_construct(**dict(each.mask)) for each in bounds if each.mask.model_fields_set]
        held = [each for each in others if is_mcp and isinstance(each, McpCapability) and agent.holds(each)]
        keys = {
            "match": {"url": f"https://{f'[{host}]' if ':' in host else host}/**", **({"tool": "*"} if is_mcp else {})},
            "roles": list(agent.roles),
            "timeout": _PATIENT,
            "headers": policy.session_of(agent, held).headers if held else {},
            "mask": all_of(masks, ()) if masks else None,
        }
        off = dict.fromkeys(("approval", "retry", "loop"), "none")
        policy.derived_capabilities[key] = derived_from(agent, UNLISTED, keys | off)
    return policy.derived_capabilities[key]


def _written_out(policy: "Policy") -> set[tuple[str, int]]:
    places: list[UrlPattern | Url] = [each.match.url for each in policy.proxied]
    places += [each.host for each in policy.passthrough]
    places += [each.base_url for each in policy.config.connectors.values() if isinstance(each, Web)]
    return {(place.host, place.port) for place in places}
