"""What every guard is given. Guards wrap each other: each may refuse, change the call, or change the answer."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Self, TypeVar

from pillion.call import Answer, Call, Effect
from pillion.policy.capability import Approval, Capability
from pillion.policy.policy import Policy
from pillion.policy.rules import Agent
from pillion.refusal import Code, Refusal
from pillion.storage.keys import DataKey
from pillion.wire.arguments import Arguments
from pillion.wire.chats import is_model_path
from pillion.wire.codings import decoded
from pillion.wire.errors import TooLarge, Unreadable
from pillion.wire.headers import MediaType, for_new_body
from pillion.wire.values import frozen

_QUICK_BYTES = 32 * 1024
_WORKERS = ThreadPoolExecutor(3, "bodies")  # apart from the default pool, which resolves names

T = TypeVar("T")


@frozen
class Permitted(Call):
    """A call that the allowlist has let in. No later guard can be reached with anything else."""

    _: KW_ONLY
    agent: Agent
    capability: Capability
    effect: Effect
    original: Call  # as the agent made it, before any guard changed it
    approval: Approval | None = None  # set when an operator must agree first
    is_async: bool = False
    values: Mapping[str, Any] = field(default_factory=dict)  # the arguments that the rule reads, once checked

    @property
    def is_monitored(self) -> bool:
        return "monitor" in (self.agent.mode, self.capability.mode)

    @property
    def weight(self) -> int:
        """Roughly how many bytes a guard will have to read."""
        size = len(self.body) if isinstance(self.body, bytes) else 0
        return size * 1024 if "content-encoding" in self.headers else size

    @property
    def content(self) -> bytes:
        """The body, where `Capability.inspects_requests` has had it read whole."""
        if not isinstance(self.body, bytes):
            raise TypeError("the body was not read whole")
        return self.body

    def plain_content(self, max_body: int) -> bytes:
        if any(len(self.headers.getall(name, ())) > 1 for name in ("content-type", "content-encoding")):
            raise Unreadable("it has two Content-Type or Content-Encoding headers")
        return decoded(self.headers, self.content, max_body)

    def arguments(self, max_body: int) -> Arguments:
        in_path = self.capability.match.url.arguments(self.url.segments)
        query = None if self.rpc else self.url.query  # an MCP server does not give its URL's query to a tool
        return Arguments(in_path, query, self.plain_content(max_body), MediaType.of(self.headers))

    @property
    def is_for_a_model(self) -> bool:
        """Whether it goes to a model's provider. Under a wildcard host, the agent could choose who that is."""
        rule = self.capability
        if rule.is_served:
            return rule.is_a_model
        return not (self.rpc or rule.match.url.has_wildcard_host) and (
            bool(rule.tokens) or is_model_path(self.url.path)
        )

    def retry_advice(self, status: int) -> str:
        """What an agent must know when the upstream has answered, and it may not see that answer."""
        if status >= 400:
            return f" The upstream's status was {status}."
        return " The write did happen: do not send it again." if self.effect is Effect.WRITE else ""

    def with_content(self, content: bytes) -> Self:
        return replace(self, body=content, headers=for_new_body(self.headers, content))


Handler = Callable[[Permitted], Awaitable[Answer]]


@dataclass(frozen=True, slots=True)
class GuardContext:
    """Where a guard stands: in one capability's chain, under one version of the rules."""

    capability: Capability
    policy: Policy
    key: DataKey


class Guard(ABC):
    """Decides from the call and the rules alone, so that `check` and `explain` can run the very same code."""

    name: ClassVar[str]

    def __init__(self, setting: GuardContext, onward: Handler) -> None:
        self._setting = setting
        self._max_body = setting.policy.config.max_body
        self._next = onward

    @staticmethod
    @abstractmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        """A guard that does not apply is left out of the chain, and costs nothing."""

    @staticmethod
    def yields_to_monitor(capability: Capability) -> bool:
        """Whether monitor mode may pass over its refusal, which it raises before the call goes on."""
        return False

    @abstractmethod
    async def __call__(self, call: Permitted) -> Answer: ...


@contextmanager
def unreadable_as(code: Code, lead: str, *, sent: bool = False) -> Iterator[None]:
    try:
        yield
    except TooLarge as error:
        raise Refusal(Code.TOO_LARGE, f"{lead}: {error}.", sent=sent) from None
    except Unreadable as error:
        raise Refusal(code, f"{lead}: {error}.", sent=sent) from None


async def offload_if_large(size: int, work: Callable[[], T]) -> T:
    """Runs work on a large body in a thread, where it cannot hold up other calls."""
    return work() if size <= _QUICK_BYTES else await asyncio.get_running_loop().run_in_executor(_WORKERS, work)
