"""A call that the allowlist has let in. Every later step requires one."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, field
from typing import Any

from pillion.core.call import Call
from pillion.core.caller import Principal
from pillion.core.operation import Effect, Operation
from pillion.core.target import UrlTarget
from pillion.policy.capability import Approval, Capability
from pillion.policy.proxied import ProxiedCapability
from pillion.policy.rules import Agent
from pillion.sql.terms import DatabaseSchema
from pillion.wire.arguments import Arguments
from pillion.wire.values import frozen


@frozen
class Permitted(Call):
    _: KW_ONLY
    principal: Principal
    agent: Agent
    capability: Capability
    effect: Effect
    original: Operation  # as the agent made it, before any guard changed it
    values: Mapping[str, Any] = field(default_factory=dict)  # the arguments that the rule reads, once checked
    schema: DatabaseSchema | None = None  # of the database that a statement is for
    hold_reasons: tuple[str, ...] = ()  # why an operator must agree first
    task_id: str | None = None  # once the ledger is sending it

    @property
    def is_monitored(self) -> bool:
        return "monitor" in (self.agent.mode, self.capability.mode)

    @property
    def approval(self) -> Approval | None:
        """Who must agree, if the call is held."""
        return (self.capability.approval or Approval()) if self.hold_reasons else None

    def arguments(self, max_body: int) -> Arguments:
        rule, target, in_path = self.capability, self.operation.target, {}
        if rule.path_names and isinstance(rule, ProxiedCapability) and isinstance(target, UrlTarget):
            in_path = rule.match.url.arguments(target.url.segments)
        return self.operation.arguments(in_path, max_body)
