"""One MCP message, read strictly: a server that ignores letter case must not find another tool in it."""

import base64
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, field
from functools import partial
from typing import Any, Self

from pillion.core.operation import Effect
from pillion.core.target import Channel, UrlTarget
from pillion.core.visibility import Visibility
from pillion.masking.masker import Masker
from pillion.masking.scrubbing import Scrubber
from pillion.masking.styles import Blocked
from pillion.protocols.http.overrides import refuse_overrides_in_head
from pillion.protocols.http.request import HttpRequest, masked_url
from pillion.protocols.mcp.listings import offered_features
from pillion.protocols.mcp.masking import mask_message
from pillion.protocols.served import JsonOperation
from pillion.wire import exact_json
from pillion.wire.arguments import MISSING, member
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, edited, for_new_body
from pillion.wire.url import Url
from pillion.wire.values import frozen, replace

Message = dict[str, Any]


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
    r"|(?:tools|tasks|prompts|resources|resources/templates)/list|"
)
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")


class HeaderMismatch(Unreadable):
    pass


@frozen
class McpMessage(JsonOperation):
    """One message to an MCP server. Its `values` are the arguments of a tool or a prompt, and `envelope` the rest."""

    _: KW_ONLY
    url: Url
    envelope: Message
    mirrors: dict[str, list[str]] = field(default_factory=dict)  # each Mcp-Param header, and the argument it copies
    endpoint: str | None = None  # where an HTTP+SSE server takes this session's messages
    task_of: str | None = None  # the tool that started the MCP task which it asks about
    on_server_message: Callable[[Message], Awaitable[None]] | None = None  # takes what comes before the response

    @classmethod
    def parse(cls, message: Any, url: Url, headers: Headers, endpoint: str | None = None) -> Self:
        _check(message)
        arguments: Any = {}
        if message.get("method") in _TAKING_ARGUMENTS:
            params = dict(message.get("params") or {})
            if not isinstance(arguments := params.pop("arguments", None) or {}, dict):
                raise Unreadable("its arguments are not an object")
            message = {**message, "params": params}
        mirrors, body = dict(_mirrors(headers, arguments)), exact_json.dumps(arguments).encode()
        headers = edited(for_new_body(headers, None), drop=mirrors, put={"content-type": "application/json"})
        parsed = cls(
            url=url, headers=headers, envelope=message, values=arguments, body=body, mirrors=mirrors, endpoint=endpoint
        )
        if (subject := parsed.subject) and not isinstance(subject[1], str):
            raise Unreadable(f"it does not name its {subject[0]}")
        for name, said in ("mcp-method", parsed.method), ("mcp-name", subject and subject[1]):
            if said and any(_decoded(value) != said for value in headers.getall(name, ())):
                raise HeaderMismatch(f"its header {name} disagrees with its body")
        if "task" in parsed.params and not parsed.method.startswith(("tools/call", "tasks/")):
            raise Unreadable("only a tool call can be a task")
        return parsed

    def as_request(self, sent_id: object = None) -> HttpRequest:
        """Builds the POST that carries it, with headers that copy its arguments as they now are."""
        message, copies = self.envelope if sent_id is None else {**self.envelope, "id": sent_id}, {}
        if self.method in _TAKING_ARGUMENTS:
            message = {**message, "params": {**self.params, "arguments": self.values}}
            leaves = {tuple(path): text for path, text in _leaves(self.values)} if self.mirrors else {}
            copies = {
                name: _encoded(leaves[key]) for name, path in self.mirrors.items() if (key := tuple(path)) in leaves
            }
        body, url = exact_json.dumps(message).encode(), Url.parse(self.endpoint) if self.endpoint else self.url
        return HttpRequest(
            method="POST", url=url, headers=edited(for_new_body(self.headers, body), put=copies), body=body
        )

    def followed_by(self, envelope: Message) -> Self:
        """Makes a message of Pillion's own in the same session."""
        headers = edited(self.headers, drop=["mcp-name", "mcp-method"])
        if "mcp-method" in self.headers and "method" in envelope:
            headers["mcp-method"] = envelope["method"]
        return replace(self, envelope=envelope, headers=headers, mirrors={}, on_server_message=None).with_values({})

    @property
    def target(self) -> UrlTarget:
        return UrlTarget("POST", self.url, Channel.MCP, self.subject, is_follow_up=bool(self.task_of))

    @property
    def is_about_a_task(self) -> bool:
        return self.method.startswith("tasks/") and self.method != "tasks/list"

    @property
    def effect(self) -> Effect | None:
        return Effect.READ if (subject := self.subject) and subject[0] in ("resource", "prompt") else None

    @property
    def detail(self) -> str:
        subject = self.subject
        return f"{self.method} {subject[1]}" if subject and subject[0] != "mcp" else self.method or "response"

    def fingerprint(self, max_body: int) -> Iterator[bytes]:
        """Leaves out the id, `_meta` and `task`, which may change with each try."""
        params = {name: value for name, value in self.params.items() if name not in ("_meta", "task")}
        yield f"POST {self.url}".encode()
        yield from (exact_json.dumps(part, sort_keys=True).encode() for part in ([self.method, params], self.values))

    def refuse_overrides(self) -> None:
        refuse_overrides_in_head("POST", self.url, self.headers)

    def masked(self, masker: Masker, max_body: int) -> Self:
        masked = super().masked(masker, max_body)
        masked = replace(masked, url=masked_url(masker, self.url), envelope=mask_message(masker, self.envelope))
        if masked.subject != self.subject:
            raise Unreadable("the name of what it asks for would change")
        return masked

    def for_result_mask(self, masker: Masker) -> Self:
        return super().for_result_mask(masker)._rewriting_server_messages(partial(mask_message, masker))

    def for_scrubbing(self, scrubber: Scrubber) -> Self:
        return self._rewriting_server_messages(lambda each: exact_json.loads(scrubber.text(exact_json.dumps(each))))

    def _rewriting_server_messages(self, rewrite: Callable[[Message], Message]) -> Self:
        if not (onward := self.on_server_message):
            return self

        async def rewritten(message: Message) -> None:
            with suppress(Blocked, Unreadable):  # it is then left out
                await onward(rewrite(message))

        return replace(self, on_server_message=rewritten)

    def limited_to(self, visibility: Visibility) -> Self:
        """Hides client features that the server may not use, so that a well-behaved one never asks for them."""
        params = dict(self.params)
        if self.method == "initialize":
            params["capabilities"] = offered_features(params.get("capabilities"), visibility)
        if CAPABILITIES_KEY in self.meta:
            params["_meta"] = {**self.meta, CAPABILITIES_KEY: offered_features(self.meta[CAPABILITIES_KEY], visibility)}
        if self.method == "subscriptions/listen" and isinstance(wanted := params.get("notifications"), dict):
            uris = wanted.get("resourceSubscriptions") or []
            if not isinstance(uris, list) or not all(visibility.of("resource", uri) for uri in uris):
                raise Unreadable("it names a resource that no rule allows")
            # A task's notification holds its result, which would then pass outside its tool's rule.
            params["notifications"] = {
                name: each for name, each in wanted.items() if not name.lower().startswith("task")
            }
        return self if params == self.params else replace(self, envelope={**self.envelope, "params": params})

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
        if self.task_of:
            return "tool", self.task_of
        if self.method in _SUBJECTS:
            kind, key = _SUBJECTS[self.method]
            return kind, self.params.get(key, MISSING)
        if self.method == "completion/complete":
            ref = member(self.params, "ref")
            kind, key = ("prompt", "name") if member(ref, "type") == "ref/prompt" else ("resource", "uri")
            return kind, member(ref, key)
        return None if _PROTOCOLS_OWN.fullmatch(self.method) else ("mcp", self.method)


@frozen
class McpSessionRequest(HttpRequest):
    """The GET that opens a server's own event stream, or the DELETE that ends a session."""

    @property
    def target(self) -> UrlTarget:
        return UrlTarget(self.method, self.url, Channel.MCP)


def at_an_mcp_server(request: HttpRequest) -> HttpRequest:
    """Recognises the requests without a message that belong to the protocol. No rule allows any other there."""
    if type(request) is HttpRequest and request.method in ("GET", "DELETE") and request.body == b"":
        return McpSessionRequest(method=request.method, url=request.url, headers=request.headers)
    return request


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
    for name in "name", "uri", "arguments", "task", "taskId", "ref", "notifications", "capabilities":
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
