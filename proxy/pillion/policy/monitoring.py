"""The capability under which an agent in monitor mode makes a call that no rule of its own allows."""

from dataclasses import replace

from pillion.policy.capability import Capability, Timeout
from pillion.policy.connectors import Web
from pillion.policy.data_scope import Mask
from pillion.policy.match import SAFE_METHODS, Match, glob
from pillion.policy.mcp_rules import all_of
from pillion.policy.patterns import UrlPattern
from pillion.policy.policy import Policy
from pillion.policy.rules import Agent
from pillion.wire.url import Url

UNLISTED = "unlisted"

_ANYWHERE = UrlPattern.parse("https://*/**")
_PATIENT = Timeout.model_construct(connect=10, read=600)  # it must not break what it only watches


def unlisted_capability(
    policy: Policy, agent: Agent, method: str, url: Url, *, is_websocket: bool = False
) -> Capability | None:
    """It has the masks of every rule on that URL, whoever holds it, and the credentials of none that it does not."""
    bounds = policy.ceiling.for_host(url.host, url.port) if policy.ceiling else None
    if policy.ceiling and (not bounds or (bounds.methods and method not in bounds.methods)):
        return None
    if bounds and ((bounds.approval and method not in SAFE_METHODS) or (is_websocket and not bounds.websockets)):
        return None
    others, is_mcp = policy.matcher.near(url), policy.matcher.is_mcp(url)
    if any(each.sql and (each.sql.mask_columns or each.sql.row_filter) for each in others):
        return None
    host = url.host if (url.host, url.port) in _written_out(policy) else "*"
    key = UNLISTED, agent.name, agent.roles, host, is_mcp, id(bounds), tuple(each.name for each in others)
    if key not in policy.derived_capabilities:
        masks = [mask for each in others for mask in each.masks]
        masks += [Mask.model_construct(**dict(bounds.mask))] if bounds and bounds.mask.model_fields_set else []
        held = [each for each in others if is_mcp and each.match.is_mcp and agent.holds(each)]
        policy.derived_capabilities[key] = Capability.model_construct(
            name=UNLISTED,
            place=agent.place,
            match=Match.model_construct(url=replace(_ANYWHERE, host=host), tool=(glob("*"),) if is_mcp else ()),
            roles=agent.roles,
            timeout=_PATIENT,
            headers=policy.session_of(agent, held).headers if held else {},
            mask=all_of(masks, ()) if masks else None,
            approval=None,
            retry=None,
            loop=None,
        )
    return policy.derived_capabilities[key]


def _written_out(policy: Policy) -> set[tuple[str, int]]:
    places: list[UrlPattern | Url] = [each.match.url for each in policy.capabilities.values()]
    places += [each.host for each in policy.passthrough]
    places += [each.base_url for each in policy.config.connectors.values() if isinstance(each, Web)]
    return {(place.host, place.port) for place in places}
