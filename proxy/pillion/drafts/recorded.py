"""What an audit record still tells of its call."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pillion.audit.record import FILE_NAME
from pillion.audit.search import Search, every
from pillion.call import SERVED
from pillion.policy.addresses import is_listener, literal_address
from pillion.policy.policy import Policy
from pillion.wire.errors import Unreadable
from pillion.wire.url import Url

HIDDEN = re.compile(r"\*\*\*|(?:%2A){3}|REDACTED|…\[cut\]|^\[not kept|^\[[\d,]+ bytes that")
_KINDS = {"tools/call": "tool", "resources/read": "resource", "prompts/get": "prompt"}
_NOT_THE_AGENTS_OWN = ("approved_by", "async", "callback", "replayed", "declined", "flow")


@dataclass(frozen=True)
class Recorded:
    record: dict[str, Any]

    @property
    def agent(self) -> str:
        return str(self.record["agent"])

    @property
    def body(self) -> str:
        return self.record["request"] or ""

    @property
    def verdict(self) -> str:
        refused = self.record["decision"] == "refuse"
        return str(self.record["notes"].get("would_refuse") or (self.record["code"] if refused else "allow"))

    @cached_property
    def url(self) -> Url | None:
        with suppress(Unreadable):
            return Url.parse(self.record["url"].partition("#")[0])
        return None

    @cached_property
    def subject(self) -> tuple[str, str] | None:
        """An MCP message's kind and name, whether or not a rule then knew its URL for an MCP server's."""
        method, _, name = self.record["url"].partition("#")[2].partition(" ")
        if not method and '"jsonrpc"' in self.body and (found := re.search(r'"method"\s*:\s*"([\w/]+)"', self.body)):
            head = re.sub(r'"arguments"\s*:\s*\{[^{}]*\}', "", self.body)
            method, name = found[1], next(iter(re.findall(r'"(?:name|uri)"\s*:\s*"([^"\\]+)"', head)), "")
            if not (
                method in (*_KINDS, "initialize", "ping", "server/discover")
                or method.endswith("/list")
                or method.startswith("notifications/")
            ):
                return None  # some other JSON-RPC
        return (_KINDS.get(method, "protocol"), name) if method else None

    @property
    def words(self) -> list[str]:
        """As `rehearse` takes them."""
        place = self.record["url"]
        if place.startswith(f"{SERVED}:"):
            return ["subscribe" if self.record["method"] == "GET" else "invoke", place.rpartition("/")[2]]
        if "#" in place and self.subject:
            return [self.subject[0], place.partition("#")[0], self.subject[1]]
        return [self.record["method"], place]

    def __str__(self) -> str:
        return f"{self.agent}: {' '.join(self.words)}"


def recorded_calls(policy: Policy, search: Search) -> Iterator[Recorded]:
    """Those that an agent made itself, and that rules decide."""
    for call in map(Recorded, every(policy.config.data / FILE_NAME, search)):
        record, url = call.record, call.url
        address = literal_address(url.host) if url else None
        is_direct = url and address and is_listener(policy.config.listen, address, url.port)
        is_own = record["agent"] and record["notes"].keys().isdisjoint(_NOT_THE_AGENTS_OWN)
        if is_own and not is_direct and record["code"] != "bad_request":
            yield call
