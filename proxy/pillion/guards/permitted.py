"""A call that the allowlist has let in. Every later step requires one."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, field
from typing import Any

from pillion.conversations.state import Conversation
from pillion.core.call import Call
from pillion.core.caller import Principal, user_attributes
from pillion.core.operation import Effect, Operation
from pillion.core.refusal import Refusal
from pillion.core.target import UrlTarget
from pillion.core.verdict import HoldReason
from pillion.policy.capability import Approval, Capability
from pillion.policy.proxied import ProxiedCapability
from pillion.policy.rules import Agent
from pillion.sql.terms import DatabaseSchema
from pillion.wire.arguments import Arguments
from pillion.wire.documents import as_document
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers
from pillion.wire.values import frozen, replace


@frozen
class CallContext:
    """What a stage has loaded for the guards, which do no I/O and read no clock."""

    now: float = 0
    conversation: Conversation = field(default_factory=Conversation)
    facts: Mapping[str, Any] = field(default_factory=dict)
    fault: Refusal | None = None  # why a fact is missing


_NO_CONTEXT = CallContext()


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
    context: CallContext = _NO_CONTEXT
    hold_reasons: tuple[HoldReason, ...] = ()  # why an operator must agree first
    refusal_unless_repeat: Refusal | None = None  # the ledger raises it, unless it knows the write from before
    relies_on_approval: bool = False  # one of its destinations is trusted because a person approved an earlier call
    is_approved: bool = False  # a person has approved this call
    task_id: str | None = None  # once the ledger is sending it

    @property
    def is_monitored(self) -> bool:
        return "monitor" in (self.agent.mode, self.capability.mode)

    @property
    def approval(self) -> Approval | None:
        """Who must agree, if the call is held."""
        return (self.capability.approval or Approval()) if self.hold_reasons else None

    @property
    def attributes(self) -> Mapping[str, Any]:
        """The values that a row filter can name: the agent's, and under `user.` the end user's."""
        return self.agent.profile | user_attributes(self.principal.user) if self.principal.user else self.agent.profile

    def as_made(self, max_body: int) -> tuple[Arguments, Any]:
        """Returns the arguments as the agent gave them, and the body as a document if it does not hold arguments."""
        operation = self.original if isinstance(self.original.body, bytes) else replace(self.original, body=b"")
        try:
            return self._arguments_of(operation, max_body), None
        except Unreadable:
            body = as_document(operation.headers, operation.content(max_body))
            return self._arguments_of(replace(operation, body=b"", headers=Headers()), max_body), body

    def arguments(self, max_body: int) -> Arguments:
        return self._arguments_of(self.operation, max_body)

    def _arguments_of(self, operation: Operation, max_body: int) -> Arguments:
        rule, target, in_path = self.capability, operation.target, {}
        if rule.path_names and isinstance(rule, ProxiedCapability) and isinstance(target, UrlTarget):
            in_path = rule.match.url.arguments(target.url.segments)
        return operation.arguments(in_path, max_body)
