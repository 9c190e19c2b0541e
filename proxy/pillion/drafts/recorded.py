"""What an audit record still tells of its call."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os.path import commonpath
from typing import Any

from pillion.audit.record import FILE_NAME, Event
from pillion.audit.search import Search, every
from pillion.core.target import NAME_PREFIX
from pillion.policy.addresses import is_listener, literal_address
from pillion.policy.monitoring import UNLISTED
from pillion.policy.policy import Policy
from pillion.stages.sampling import EVENT_STREAM
from pillion.wire.errors import Unreadable
from pillion.wire.url import Url

CUT = "…[cut]"
HIDDEN = re.compile(r"\*\*\*|(?:%2A){3}|REDACTED|…\[cut\]|^\[not kept|^\[[\d,]+ bytes that")
_MASK = re.compile(r"\[?REDACTED\]?|%5BREDACTED%5D|\*{3,}|(?:%2A){3,}")
_OF_A_SESSION = re.compile(r"initialize|ping|server/discover|.*/list|notifications/.*")
_KINDS = {"tools/call": "tool", "resources/read": "resource", "prompts/get": "prompt"}
_NOT_THE_AGENTS_OWN = ("approved_by", "async", "callback", "declined", "fact", "tried_by")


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
    def body_is_whole(self) -> bool:
        return not (self.body.endswith(CUT) or re.match(r"\[not kept|\[[\d,]+ bytes that", self.body))

    @property
    def path_is_cut(self) -> bool:
        return CUT in re.split("[?#]", self.record["url"])[0]

    @property
    def verdict(self) -> str:
        refused = self.record["decision"] == "refuse"
        return str(self.record["notes"].get("would_refuse") or (self.record["code"] if refused else "allow"))

    @property
    def conversation(self) -> tuple[object, ...]:
        """Is the same for the calls of one conversation."""
        record = self.record
        return (
            self.agent,
            record["notes"].get("subject"),
            record["conversation"],
            not record["conversation"] and record["user"],
        )

    @cached_property
    def url(self) -> Url | None:
        with suppress(Unreadable):
            return Url.parse(self.record["url"].partition("#")[0])
        return None

    @cached_property
    def subject(self) -> tuple[str, str] | None:
        """An MCP message's kind and name, whether or not a rule then knew its URL for an MCP server's."""
        method, _, name = self.record["url"].partition("#")[2].partition(" ")
        if not method and '"jsonrpc"' in self.body:
            method, name = _method_and_name(self.body)
            if method not in _KINDS and not _OF_A_SESSION.fullmatch(method):
                return None  # some other JSON-RPC
        return (_KINDS.get(method, "protocol"), name) if method else None

    @property
    def words(self) -> list[str]:
        """As `dry_run` takes them."""
        place = self.record["url"]
        if place.startswith(NAME_PREFIX):
            return ["subscribe" if self.record["method"] == "GET" else "invoke", place.rpartition("/")[2]]
        if "grpc" in self.record["notes"]:
            return ["grpc", place]
        if "#" in place and self.subject:
            return [self.subject[0], place.partition("#")[0], self.subject[1]]
        return [self.record["method"], f"ws{place[4:]}" if "websocket" in self.record["notes"] else place]

    def __str__(self) -> str:
        return f"{self.agent}: {' '.join(self.words)}"


def _method_and_name(message: str) -> tuple[str, str]:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        whole = json.loads(message)
        params = whole.get("params") or {}
        return str(whole["method"]), str(params.get("name") or params.get("uri") or "")
    start = message.partition('"arguments"')[0]  # it is cut, and the arguments may have a name of their own
    method, name = (re.search(rf'"(?:{key})"\s*:\s*"([^"\\]+)"', start) for key in ("method", "name|uri"))
    return method[1] if method else "", name[1] if name else ""


def filled_in(text: str) -> str:
    """Replaces each mask in a recorded value with a digit. A mask would break SQL, or be mistaken for a real value."""
    return _MASK.sub("0", text)


def recorded_calls(policy: Policy, search: Search) -> Iterator[Recorded]:
    """Yields the calls in this sidecar's audit that an agent made itself and that rules decide."""
    store = policy.config.data / FILE_NAME
    return agents_calls(policy, every(store, search), every(store, replace(search, event=Event.OPEN)))


def agents_calls(
    policy: Policy, calls: Iterable[dict[str, Any]], opened: Iterable[dict[str, Any]] = ()
) -> Iterator[Recorded]:
    streams: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for call in map(Recorded, opened):
        if call.url and EVENT_STREAM in call.record["notes"]:
            streams[call.agent, call.url.origin].add(call.url.origin + call.url.path)
    for call in map(Recorded, calls):
        record, url = call.record, call.url
        address = literal_address(url.host) if url else None
        is_direct = url and address and is_listener(policy.config.listen, address, url.port)
        is_own = record["agent"] and record["notes"].keys().isdisjoint(_NOT_THE_AGENTS_OWN)
        if is_own and not is_direct and record["code"] != "bad_request":
            yield _at_its_stream(call, streams.get((call.agent, url.origin), ())) if url else call


def _at_its_stream(call: Recorded, streams: Collection[str]) -> Recorded:
    """Returns the URL under which a recorded MCP message is matched.

    Over HTTP+SSE a message is posted to one URL and answered on another, which is the one that rules name.
    """
    record = call.record
    if not (streams and record["capability"] == UNLISTED and record["status"] == 202 and call.subject):
        return call
    return Recorded(record | {"url": max(sorted(streams), key=lambda each: len(commonpath([each, record["url"]])))})
