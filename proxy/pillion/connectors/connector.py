"""The interface of a connector, built-in or third-party. docs/extending.md shows how to write one."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pillion.core.caller import EndUser
from pillion.core.refusal import Code, Refusal
from pillion.sql.terms import lacking

if TYPE_CHECKING:
    from pillion.core.operation import Operation
    from pillion.policy.capability import Capability, Timeout
    from pillion.policy.policy import Policy
    from pillion.policy.served import ServedCapability

C = TypeVar("C", bound="Capability")


class ToolError(Exception):
    """The call was turned down, and nothing happened. The agent sees the message, masked like any response."""


class Unavailable(Exception):
    """The system could not be reached, so nothing was sent. The agent sees the message."""


@dataclass(frozen=True)
class Offer:
    """A tool that a connector has. Offering it grants nothing: a rule must mount it."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)  # the JSON Schema of its arguments
    definition: dict[str, Any] | None = None  # as an MCP server gave it, for a rule's `pin`


@dataclass(frozen=True, slots=True)
class Caller:
    """Who an invocation is for. The hub fills it in, so no connector and no agent can choose it."""

    agent: str
    roles: tuple[str, ...]
    attributes: Mapping[str, Any]
    call_id: str
    user: str | None = None  # the id of the end user for whom the agent acts


@dataclass(frozen=True, slots=True)
class Invocation:
    tool: str
    arguments: Mapping[str, Any]
    caller: Caller
    is_write: bool
    timeout: float
    # For Pillion's own connectors:
    timeouts: "Timeout"
    operation: "Operation"
    policy: "Policy"
    rule: "Capability | None" = None  # None where Pillion asks for itself
    owner: str = ""  # of the upstream connections that it may use
    task_id: str | None = None
    user_attributes: Mapping[str, Any] = field(default_factory=dict)
    end_user: EndUser | None = field(default=None, repr=False)
    notes: dict[str, object] = field(default_factory=dict)  # for its audit record

    def rule_as(self, kind: type[C]) -> C:
        assert isinstance(self.rule, kind)
        return self.rule

    def value_of(self, name: str) -> Any:
        """Returns an argument's value, or one of the caller's if the name starts with `agent.` or `user.`."""
        if not name.startswith(("agent.", "user.")):
            return self.arguments.get(name)
        profile = {"name": self.caller.agent, "roles": list(self.caller.roles), **self.caller.attributes}
        known = {f"agent.{key}": value for key, value in profile.items()} | dict(self.user_attributes)
        if name not in known:
            raise Refusal(Code.NOT_ALLOWED, f"This needs {lacking(name)}. Report it.")
        return known[name]


class Delivery(NamedTuple):
    data: Any
    id: str | None = None  # what a subscriber gives to resume after it
    subject: str | None = None


class Connector(ABC):
    """Any exception but `ToolError` and `Unavailable` means that the call may have happened."""

    # For Pillion's own connectors:
    bounds_itself = False  # in place of `pool.max_size` calls at once
    grace: float | None = 0  # how long past a call's timeout it may take to end the call itself; None for any time
    describes_itself = True
    known_offers: Mapping[str, Offer] | None = None  # if it knows them all without connecting

    async def capabilities(self) -> Sequence[Offer]:
        return list((self.known_offers or {}).values())

    def find_fault(self) -> str:
        """Returns the reason why the connector cannot work on this machine, for `pillion check` to warn of."""
        return ""

    def offer_for(self, rule: "ServedCapability", offers: Mapping[str, Offer]) -> Offer | None:
        return offers.get(rule.tool_name)

    @abstractmethod
    async def invoke(self, invocation: Invocation) -> Any:
        """Carries out a served call, and returns its result as a JSON value."""

    async def health(self) -> None:  # noqa: B027
        """Raises unless the system can be reached."""

    async def close(self) -> None:  # noqa: B027
        pass


class EventSource(Connector):
    @abstractmethod
    def subscribe(self, invocation: Invocation, after: str | None) -> AsyncGenerator[Delivery | None, None]:
        """Yields None once it is listening. A delivery has reached the agent when the next is asked for."""
