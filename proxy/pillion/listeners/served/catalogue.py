"""What one agent may invoke. A rule's own description and `params` come before its connector's."""

import asyncio
from dataclasses import dataclass
from typing import Any

from pillion.connectors.connector import Offer
from pillion.core.refusal import Refusal
from pillion.core.repeating import with_repeat_argument
from pillion.pipeline import Pipeline
from pillion.policy.capability import Capability
from pillion.policy.rules import Agent
from pillion.policy.served import PublishCapability, SqlCapability
from pillion.protocols.mcp.listings import pin_of

_WAIT_FOR_A_CONNECTOR = 5


@dataclass(frozen=True)
class Tool:
    rule: Capability
    description: str
    schema: dict[str, Any]

    def for_mcp(self) -> dict[str, Any]:
        hints = {"readOnlyHint": not self.rule.may_write}
        return {
            "name": self.rule.name,
            "description": self.description,
            "inputSchema": with_repeat_argument(self.schema, self.rule.may_write and self.rule.retry),
            "annotations": hints,
        }


def described(rule: Capability, offer: Offer | None) -> Tool:
    schema = {"type": "object", "properties": {}, **(offer.parameters if offer else {})}
    tables = offer.description if offer and isinstance(rule, SqlCapability) else ""
    description = rule.description or (offer.description if offer and not tables else "")
    if rule.sql:
        about = f"One {rule.sql.dialect} SELECT on: {tables or ', '.join(rule.sql.tables)}."
        if rule.sql.mask_columns:
            about += f" These are masked, and cannot be compared or sorted: {', '.join(rule.sql.mask_columns)}."
        description = description or about
        schema = {
            "type": "object",
            "properties": {rule.sql.field: {"type": "string", "description": about}},
            "required": [rule.sql.field],
        }
    if isinstance(rule, PublishCapability):
        subject = {"type": "string", "description": f"Where it goes: {', '.join(rule.publish.subjects)}."}
        properties = {"subject": subject, "message": {"description": "What to send: text, or any JSON."}}
        required = ["message"] if rule.publish.only_subject else ["message", "subject"]
        schema |= {"properties": properties, "required": required}
    if rule.params:
        theirs, ours = schema["properties"], rule.params.properties
        properties = theirs | {
            name: {**theirs.get(name, {}), **each} if isinstance(each, dict) else each for name, each in ours.items()
        }
        required = list(dict.fromkeys([*schema.get("required", ()), *rule.params.schema.get("required", ())]))
        schema = {**schema, **rule.params.schema, "properties": properties, "required": required}
    return Tool(rule, description, schema)


async def tool_for(pipeline: Pipeline, rule: Capability) -> Tool | None:
    """Returns a capability as a tool.

    None for a tool that is gone, or not as pinned. A connector that is down costs its tools only their schemas.
    """
    try:
        async with asyncio.timeout(_WAIT_FOR_A_CONNECTOR):
            offer = await pipeline.hub.offer_for(rule, fresh=bool(rule.pinned_as))
            if not offer and isinstance(rule, SqlCapability):
                offer = await pipeline.hub.tables_of(rule, _WAIT_FOR_A_CONNECTOR, pipeline.policy)
    except (Refusal, TimeoutError):
        return described(rule, None)
    if not offer and rule.connector_kind in ("mcp", "grpc"):
        return None
    pin = pin_of(offer.definition) if rule.pinned_as and offer and offer.definition else None
    return described(rule, offer) if pipeline.pins.fits(rule, pin) else None


async def tools_for(pipeline: Pipeline, agent: Agent) -> list[Tool]:
    rules = [rule for rule in pipeline.policy.held_by(agent) if rule.is_invoked]
    return list(filter(None, await asyncio.gather(*(tool_for(pipeline, rule) for rule in rules))))
