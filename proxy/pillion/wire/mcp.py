"""One MCP message, read strictly: a server that ignores letter case must not find another tool in it."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pillion.wire import exact_json
from pillion.wire.arguments import MISSING, member
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers

Message = dict[str, Any]

MEDIA_TYPE = "application/mcp+json"  # inside Pillion only: the body is one JSON-RPC message
HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
STATELESS_VERSION = "2026-07-28"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"

_MEMBERS = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
_TAKING_ARGUMENTS = ("tools/call", "prompts/get")
_SUBJECTS = {
    "tools/call": ("tool", "name"),
    "prompts/get": ("prompt", "name"),
    **dict.fromkeys(("resources/read", "resources/subscribe", "resources/unsubscribe"), ("resource", "uri")),
}
_PROTOCOLS_OWN = re.compile(
    r"initialize|server/discover|ping|logging/setLevel|subscriptions/listen|notifications/.+"
    r"|(?:tools|prompts|resources|resources/templates)/list|"
)
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")


class HeaderMismatch(Unreadable):
    pass


@dataclass(frozen=True, slots=True)
class Rpc:
    """A message without its arguments, which travel as the call's body so that every guard can read them."""

    envelope: Message
    mirrors: dict[str, list[str]] = field(default_factory=dict)  # each Mcp-Param header, and the argument it copies
    endpoint: str | None = None  # where an HTTP+SSE server takes this session's messages

    @classmethod
    def split(cls, message: Any, headers: Headers) -> tuple["Rpc", bytes]:
        _check(message)
        rpc = cls(message)
        arguments: Message = {}
        if rpc.method in _TAKING_ARGUMENTS:
            if not isinstance(arguments := rpc.params.get("arguments") or {}, dict):
                raise Unreadable("its arguments are not an object")
            rpc = rpc.with_params({name: value for name, value in rpc.params.items() if name != "arguments"})
        if (subject := rpc.subject) and not isinstance(subject[1], str):
            raise Unreadable(f"it does not name its {subject[0]}")
        for name, said in ("mcp-method", rpc.method), ("mcp-name", subject and subject[1]):
            if said and any(_decoded(value) != said for value in headers.getall(name, ())):
                raise HeaderMismatch(f"its header {name} disagrees with its body")
        return replace(rpc, mirrors=dict(_mirrors(headers, arguments))), exact_json.dumps(arguments).encode()

    def joined(self, arguments: bytes) -> tuple[Message, dict[str, str]]:
        """The message to send, and the headers that copy its arguments as they now are."""
        if self.method not in _TAKING_ARGUMENTS:
            return self.envelope, {}
        values = exact_json.loads(arguments.decode())
        leaves = {tuple(path): text for path, text in _leaves(values)}
        headers = {name: _encoded(leaves[key]) for name, path in self.mirrors.items() if (key := tuple(path)) in leaves}
        return {**self.envelope, "params": {**self.params, "arguments": values}}, headers

    def with_params(self, params: Message) -> "Rpc":
        return replace(self, envelope={**self.envelope, "params": params})

    @property
    def method(self) -> str:
        return str(self.envelope.get("method", ""))

    @property
    def params(self) -> Message:
        return self.envelope.get("params") or {}

    @property
    def meta(self) -> Message:
        return meta if isinstance(meta := self.params.get("_meta"), dict) else {}

    @property
    def is_request(self) -> bool:
        return "method" in self.envelope and "id" in self.envelope

    @property
    def is_stateless(self) -> bool:
        return VERSION_KEY in self.meta

    @property
    def subject(self) -> tuple[str, str] | None:
        """What a rule must name: a `tool`, `prompt`, `resource` or other `mcp` method. None for the protocol's own."""
        if self.method in _SUBJECTS:
            kind, key = _SUBJECTS[self.method]
            return kind, self.params.get(key, MISSING)
        if self.method == "completion/complete":
            ref = member(self.params, "ref")
            kind, key = ("prompt", "name") if member(ref, "type") == "ref/prompt" else ("resource", "uri")
            return kind, member(ref, key)
        return None if _PROTOCOLS_OWN.fullmatch(self.method) else ("mcp", self.method)

    @property
    def identity(self) -> bytes:
        """What makes two requests the same, beside their arguments: not the id, and not `_meta`."""
        params = {name: value for name, value in self.params.items() if name != "_meta"}
        return exact_json.dumps([self.method, params], sort_keys=True).encode()

    def __str__(self) -> str:
        subject = self.subject
        return f"{self.method} {subject[1]}" if subject and subject[0] != "mcp" else self.method or "response"


def is_response(message: Any) -> bool:
    return isinstance(message, dict) and "method" not in message


def as_event(message: Any) -> bytes:
    return f"event: message\ndata: {exact_json.dumps(message)}\n\n".encode()


def _check(message: Any) -> None:
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0" or not message.keys() <= _MEMBERS:
        raise Unreadable("it is not a JSON-RPC 2.0 message")
    method, params = message.get("method"), message.get("params") or {}
    if (
        isinstance(message, exact_json.Ambiguous)
        or not isinstance(params, dict)
        or isinstance(params, exact_json.Ambiguous)
    ):
        raise Unreadable("it gives a member twice, or its params are not an object")
    if "method" in message and (not method or not isinstance(method, str) or message.keys() & {"result", "error"}):
        raise Unreadable("it is neither a request nor a response")
    if method and isinstance(message.get("id"), str | int) == method.startswith("notifications/"):
        raise Unreadable("a request needs an id, and a notification has none")
    for name in "name", "uri", "arguments", "task", "ref", "notifications", "capabilities":
        member(params, name)


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[list[str], str]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, (*path, name))
    elif value is not None and not isinstance(value, list):
        yield list(path), value if isinstance(value, str) else exact_json.dumps(value)


def _mirrors(headers: Headers, arguments: Message) -> Iterator[tuple[str, list[str]]]:
    for name, value in headers.items():
        if name.lower().startswith("mcp-param-"):
            paths = [path for path, text in _leaves(arguments) if text == _decoded(value)]
            if not paths:
                raise HeaderMismatch("an Mcp-Param header is not a copy of any argument")
            yield name, max(paths, key=lambda path: name.lower().endswith(path[-1].lower().replace("_", "-")))


def _decoded(value: str) -> str | None:
    with suppress(ValueError):
        return base64.b64decode(found[1], validate=True).decode() if (found := _ENCODED.fullmatch(value)) else value
    return None


def _encoded(text: str) -> str:
    is_plain = text.isascii() and text.isprintable() and text == text.strip() and not _ENCODED.fullmatch(text)
    return text if is_plain else f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="
