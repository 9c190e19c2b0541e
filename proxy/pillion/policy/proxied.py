"""The capabilities for calls through the proxy: to a URL, or to an MCP server."""

from typing import Any, Self

from pydantic import model_validator

from pillion.core.operation import Effect
from pillion.policy.capability import Capability
from pillion.policy.match import Match
from pillion.policy.operations import Pin
from pillion.policy.schema import NamedEntry, key_error
from pillion.policy.token_budgets import Allowance


class ProxiedCapability(Capability):
    title = "a proxied call"

    match: Match
    tokens: Allowance | None = None

    @property
    def summary(self) -> str:
        return str(self.match)

    @property
    def is_served(self) -> bool:
        return False

    @property
    def methods(self) -> tuple[str, ...]:
        return self.match.method

    @property
    def path_names(self) -> tuple[str, ...]:
        return self.match.url.names

    @property
    def token_budget(self) -> Allowance | None:
        return self.tokens

    @property
    def can_watch_messages(self) -> bool:
        """Masks see each message of a WebSocket. Approval and the guards that read a body see only the handshake."""
        return self.effect is not Effect.WRITE and not (
            self.sql or self.graphql or self.budget or self.unmask or self.tokens or self.destinations is not None
        )


class McpCapability(ProxiedCapability):
    title = "a proxied MCP server"

    pin: Pin | None = None

    @model_validator(mode="after")
    def _pins_one_tool(self) -> Self:
        if self.pin and [len(each.pieces) for each in self.match.tool] != [1]:
            raise key_error("pin", "can pin only one MCP tool, named in full")
        return self

    @property
    def pinned_as(self) -> str | None:
        return self.pin

    @property
    def has_listings(self) -> bool:
        return True

    @property
    def only_reads(self) -> bool:
        return bool(self.sql) or not (self.match.tool or self.match.mcp)

    @property
    def can_watch_messages(self) -> bool:
        return False


def derived_from(entry: NamedEntry, name: str, keys: dict[str, Any]) -> ProxiedCapability:
    """Makes a capability that no file holds, but that follows from `entry`. It is validated like any other."""
    match = Match.model_validate(keys["match"])
    given = {key: value for key, value in keys.items() if value is not None} | {"match": match}
    capability = (McpCapability if match.is_mcp else ProxiedCapability).model_validate(given)
    return capability.model_copy(update={"name": name, "place": entry.place})
