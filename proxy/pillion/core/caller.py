"""Who makes a call: what a client presented, and whom Pillion found that to be."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from pillion.wire.values import frozen

NO_TOKEN = "-"  # the password in a proxy URL that carries ids for the default agent
_SEPARATOR = "~"  # no agent's name has one, and no client percent-encodes it


class Assertions(NamedTuple):
    """What a client says about a call's conversation and end user. Nothing has been checked yet."""

    conversation: str | None = None
    user: str | None = None
    run: str | None = None  # one run of `pillion exec`, which stands in for a conversation's id
    user_token: str | None = None

    def over(self, defaults: "Assertions") -> "Assertions":
        return Assertions(*(default if own is None else own for own, default in zip(self, defaults, strict=True)))

    def in_username(self, agent: str) -> str:
        """Packs the ids into a proxy URL's user name, for clients that cannot set a header."""
        ids = (base64.urlsafe_b64encode((each or "").encode()).decode().rstrip("=") for each in self[:3])
        return _SEPARATOR.join([agent, *ids]).rstrip(_SEPARATOR)

    @classmethod
    def from_username(cls, username: str) -> tuple[str, Self]:
        """Splits a user name into the agent's name and the ids. Raises `ValueError`."""
        agent, *ids = username.split(_SEPARATOR, 3)
        return agent, cls(
            *(base64.b64decode(each + "=" * (-len(each) % 4), b"-_", True).decode() or None for each in ids)
        )


NO_ASSERTIONS = Assertions()


@dataclass(frozen=True, slots=True)
class Credentials:
    """What a client presented. With no token, a client on loopback may be the default agent."""

    token: str | None = field(default=None, repr=False)
    name: str | None = None
    on_loopback: bool = False
    source: str = ""  # the client's address
    assertions: Assertions = field(default=NO_ASSERTIONS, repr=False)


class EndUser(NamedTuple):
    id: str
    claims: Mapping[str, Any]  # of the token that vouches for them; empty if the agent asserted the id
    token: str = ""  # that token, which a rule may exchange for an upstream's


def user_attributes(user: EndUser | None) -> dict[str, Any]:
    """Returns the values that SQL and paths can name as `user.id` and `user.claims.NAME`."""
    if not user:
        return {}
    return {"user.id": user.id} | {
        f"user.claims.{name}": value
        for name, value in user.claims.items()
        if all(isinstance(each, str | int) for each in (value if isinstance(value, list) else [value]))
    }


class ConversationId(NamedTuple):
    """Identifies a conversation among those of one agent."""

    name: str = ""
    user: str = ""  # set where the agent named no conversation, so that each end user has their own


@frozen
class Principal:
    """An identified agent. As a call's caller, it means that Pillion itself makes the call on the agent's behalf."""

    agent: str
    claims: Mapping[str, Any] | None = None  # of the JWT that it came with
    user: EndUser | None = None
    conversation: ConversationId = ConversationId()

    @property
    def subject(self) -> str:
        """Tells apart those whose JWTs make them the same agent."""
        return str(self.claims.get("sub", "")) if self.claims else ""

    @property
    def owner(self) -> str:
        """Tells apart, within one agent, the subjects and end users whose tasks are their own."""
        return f"\0{json.dumps([self.subject, self.user.id])}" if self.user else self.subject

    @property
    def key(self) -> str:
        """Names the owner of stored responses, idempotency keys and upstream connections."""
        return f"{self.agent} {self.owner}"

    @property
    def user_id(self) -> str:
        return self.user.id if self.user else ""
