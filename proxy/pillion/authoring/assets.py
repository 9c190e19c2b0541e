"""What can be mounted for an agent: each model, store, database and service, and each tool of a connector."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from pillion.admin.hub import health_of
from pillion.connectors.connector import Offer
from pillion.connectors.hub import Hub
from pillion.connectors.slot import ConnectorSlot
from pillion.policy.connectors import DIALECTS
from pillion.policy.policy import Policy
from pillion.policy.served import ServedCapability, SqlCapability, ToolCapability
from pillion.protocols.mcp.listings import pin_of

_KINDS = {
    "knowledge": "knowledge store",
    "mcp": "MCP tool",
    "http": "service",
    **dict.fromkeys(DIALECTS, "database"),
    **dict.fromkeys(("amqp", "nats"), "queue"),
    **{each: each for each in ("model", "embedding", "function")},
}
# What a new capability starts with. None loads until someone has chosen its tables, its path or its subjects.
_TO_BE_CHOSEN: dict[str, dict[str, Any]] = {
    "database": {"sql": {"tables": []}},
    "service": {"request": {"method": "GET"}},
    "queue": {"publish": {"subjects": []}},
}
_WITHIN = 5


def assets_of(slot: ConnectorSlot, policy: Policy) -> Iterator[dict[str, Any]]:
    kind, config = _KINDS.get(slot.config.type, "service tool"), slot.config
    rules = [rule for rule in policy.served if slot.name in rule.connector.weights]
    common = {"kind": kind, "connector": slot.name, "type": config.type, **health_of(slot)}
    if not slot.connector.describes_itself or kind in (*_TO_BE_CHOSEN, "model", "embedding"):
        example = ToolCapability.model_construct(name=slot.name)  # type: ignore[call-arg]
        offer = None if kind in _TO_BE_CHOSEN else slot.connector.offer_for(example, {})
        mount = {"connector": slot.name, **_TO_BE_CHOSEN.get(kind, {})}
        about = _about(slot.name, offer or Offer(slot.name), config.description)
        yield common | about | {"mount": mount, "used_by": _users(rules, policy)}
        return
    offers = slot.connector.known_offers or slot.offers
    for name in dict.fromkeys([*offers, *(rule.tool_name for rule in rules)]):
        offer = offers.get(name) or Offer(name)
        mount = {
            "connector": slot.name,
            "tool": name,
            **({"pin": pin_of(offer.definition)} if offer.definition else {}),
        }
        users = _users([rule for rule in rules if rule.tool_name == name], policy)
        yield common | _about(f"{slot.name}/{name}", offer) | {"mount": mount, "used_by": users}
    if not offers and not rules:  # so that a connector that is down does not vanish
        yield common | _about(slot.name, Offer(slot.name), config.description) | {"mount": None, "used_by": []}


def _about(asset_id: str, offer: Offer, description: str = "") -> dict[str, Any]:
    return {
        "id": asset_id,
        "name": offer.name,
        "description": description or offer.description,
        "parameters": offer.parameters,
    }


def _users(rules: list[ServedCapability], policy: Policy) -> list[dict[str, Any]]:
    return [
        {
            "capability": rule.name,
            "agents": [name for name, agent in policy.agents.items() if agent.possible_roles & rule.role_set],
            "flows": [name for name, flow in policy.flows.items() if rule.name in flow.uses],
        }
        for rule in rules
    ]


async def tables_of(connector: str, policy: Policy, hub: Hub) -> dict[str, list[str]]:
    """Lists a database's tables, each with its columns."""
    dialect = DIALECTS[policy.config.connectors[connector].type]
    keys = {"connector": connector, "roles": [], "sql": {"dialect": dialect, "tables": "*"}}
    rule = SqlCapability.model_validate(keys, context={"connectors": policy.config.connectors})
    columns = groupby(await hub.columns_of(rule, _WITHIN, policy), lambda each: each.table)
    return {
        ".".join(table[table.schema == rule.sql.scope.schema :]): [it.name for it in of_it] for table, of_it in columns
    }
