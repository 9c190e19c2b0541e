"""Who makes a call: what a client presented, and whom Pillion found that to be."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pillion.wire.values import frozen


@dataclass(frozen=True, slots=True)
class Credentials:
    """What a client presented. With no token, a client on loopback may be the default agent."""

    token: str | None = field(default=None, repr=False)
    name: str | None = None
    on_loopback: bool = False
    source: str = ""  # the client's address


@frozen
class Principal:
    """An identified agent. As a call's caller, it means that Pillion itself makes the call on the agent's behalf."""

    agent: str
    claims: Mapping[str, Any] | None = None  # of the JWT that it came with

    @property
    def subject(self) -> str:
        """Tells apart those whose JWTs make them the same agent."""
        return str(self.claims.get("sub", "")) if self.claims else ""

    @property
    def key(self) -> str:
        """Names the owner of stored responses, idempotency keys and upstream connections."""
        return f"{self.agent} {self.subject}"
