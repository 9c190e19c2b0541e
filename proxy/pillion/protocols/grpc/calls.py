"""A gRPC call as an operation, and its response as a result."""

import os
from collections.abc import Awaitable, Callable, Container, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, Self
from urllib.parse import unquote

from pillion.core.errors import unmaskable_as_refusal
from pillion.core.offload import offload_if_large
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Outcome, Result, ResultMask
from pillion.core.target import Channel, UrlTarget
from pillion.masking.bodies import mask_text
from pillion.masking.formats.json_text import mask_json
from pillion.masking.headers import mask_headers
from pillion.masking.masker import Masker
from pillion.protocols.grpc import values as protobuf
from pillion.protocols.grpc.framing import framed, messages_of
from pillion.protocols.grpc.statuses import as_message, http_status_in
from pillion.protocols.http.fingerprint import stable_headers
from pillion.protocols.http.overrides import refuse_overrides_in_head
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.served import JsonOperation
from pillion.wire import exact_json
from pillion.wire.arguments import Arguments
from pillion.wire.descriptors import GrpcMethod
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, MediaType, edited
from pillion.wire.stream import Body, Chunks, Stream, discard
from pillion.wire.url import Url
from pillion.wire.values import frozen, replace

_GRPC, _JSON = "application/grpc", "application/json"
_CHANGE_BY_THEMSELVES = ("grpc-timeout", "grpc-previous-rpc-attempts")


@frozen
class GrpcCall(JsonOperation):
    """One message, or all those of a finished stream. Guards see it as JSON, if it can be read."""

    _: KW_ONLY
    url: Url
    method: GrpcMethod | None = None
    messages: bytes | None = None  # as they came, for as long as nothing in them has changed
    unreadable: str = ""  # why it has no values
    is_several: bool = False  # its values are then `messages`, a list
    media: str = _GRPC
    later: Stream | None = None  # the messages that follow this one, each as it passes the guards
    joins: Callable[[bytes], Awaitable[None]] | None = None  # sends it in the stream that an earlier message opened

    is_tool_call = False

    @classmethod
    def of(
        cls, request: HttpRequest, messages: Sequence[bytes], method: GrpcMethod | None, *, is_several: bool = False
    ) -> Self:
        media, values = request.headers.get("content-type", _GRPC), dict[str, Any]()
        headers = edited(request.headers, drop=("grpc-encoding", "grpc-accept-encoding", "content-length"))
        common: dict[str, Any] = {
            "url": request.url,
            "messages": framed(messages),
            "media": media,
            "is_several": is_several,
        }
        method = method if media in (_GRPC, f"{_GRPC}+proto") else None
        try:
            if not method:
                raise Unreadable(
                    "Pillion has no descriptors for it; give its rule a descriptor_set, or turn on reflection"
                )
            each = [protobuf.decode(method.request, message) for message in messages]
            values = {"messages": each} if is_several else next(iter(each), {})
            body = exact_json.dumps(values).encode()
        except Unreadable as why:
            return cls(
                headers=headers, body=common["messages"], values={}, method=method, unreadable=str(why), **common
            )
        return cls(
            headers=edited(headers, put={"content-type": _JSON}), body=body, values=values, method=method, **common
        )

    @property
    def target(self) -> UrlTarget:
        return UrlTarget("POST", self.url, Channel.GRPC)

    @property
    def can_wait(self) -> bool:
        return not (self.later or self.joins)

    def refuse_overrides(self) -> None:
        refuse_overrides_in_head("POST", self.url, self.headers)
        if self.url.query is not None or "content-encoding" in self.headers:
            raise Unreadable("a gRPC call has no query string and no Content-Encoding")

    def arguments(self, in_path: Mapping[str, str], max_body: int) -> Arguments:
        if self.unreadable:
            raise Unreadable(self.unreadable)
        return super().arguments(in_path, max_body)

    def with_values(self, values: dict[str, Any]) -> Self:
        return replace(super().with_values(values), messages=None)

    def masked(self, masker: Masker, max_body: int) -> Self:
        if self.unreadable:
            raise Unreadable(self.unreadable)
        masked = _masked(masker, self.values)
        return (self if masked is self.values else self.with_values(masked)).with_headers(_only_text(self.headers))

    def for_result_mask(self, masker: Masker) -> Self:
        if not self.method:
            raise Refusal(Code.UNMASKABLE, f"Nothing was sent: the response must be masked, and {self.unreadable}.")
        return self

    def fingerprint(self, max_body: int) -> Iterator[bytes]:
        yield f"gRPC {self.url}".encode()
        yield stable_headers(edited(self.headers, drop=_CHANGE_BY_THEMSELVES))
        if not self.can_wait:  # two equal messages of a stream are two writes
            yield os.urandom(16)
        yield self.content(max_body)

    def as_sent(self) -> bytes:
        if self.messages is not None:
            return self.messages
        assert self.method
        each = self.values["messages"] if self.is_several else [self.values]
        return framed(protobuf.encode(self.method.request, values) for values in each)

    def as_request(self) -> HttpRequest:
        headers = edited(self.headers, put={"content-type": self.media})
        body = self.later.after(self.as_sent()) if self.later else self.as_sent()
        return HttpRequest(method="POST", url=self.url, headers=headers, body=body, is_http2=True)


@frozen
class GrpcResponse(Result):
    """Its body is whole, uncompressed messages. Its `status` is its trailers' in HTTP's terms, if known."""

    _: KW_ONLY
    method: GrpcMethod | None = None

    def outcome(self, safe_statuses: Container[int] = ()) -> Outcome:
        status = http_status_in(self.trailers()) if self.trailers else self.status
        return Result.outcome(replace(self, status=status), safe_statuses)

    async def document(self, max_body: int) -> Any:
        if not (method := self.method):
            raise Unreadable("Pillion has no descriptors for it")
        each = [protobuf.decode(method.response, it) async for it in messages_of(self.body, Headers(), max_body)]
        return {"messages": each} if method.streams_responses else next(iter(each), None)

    async def masked(self, mask: ResultMask) -> Result:
        def one(message: bytes) -> bytes:
            assert self.method
            values = protobuf.decode(self.method.response, message)
            if (masked := _masked(mask.masker, values)) is values:
                return framed([message])
            if mask.on_masked:
                mask.on_masked(*(exact_json.dumps(each).encode() for each in (values, masked)))
            return framed([protobuf.encode(self.method.response, masked)])

        async def each(body: Body) -> Chunks:
            with unmaskable_as_refusal("The response", mask.retry_advice, sent=True):
                async for message in messages_of(body, Headers(), mask.max_body):
                    yield await offload_if_large(len(message) * 4, partial(one, message))

        try:
            headers = _masked_metadata(mask.masker, self.headers)
        except Refusal:
            await discard(self.body)
            raise
        body = (
            self.body.through(each) if isinstance(self.body, Stream) else b"".join([it async for it in each(self.body)])
        )
        return replace(self, headers=headers, body=body).with_trailers(partial(_masked_metadata, mask.masker))


def _masked(masker: Masker, values: dict[str, Any]) -> dict[str, Any]:
    if protobuf.has_binary(values) and not masker.passes_binary:
        raise Unreadable("it holds bytes that are not text; mask: {binary: pass} lets those through")
    text = exact_json.dumps(values)
    return values if (masked := mask_json(masker, text)) == text else dict(exact_json.loads(masked))


def _only_text(metadata: Headers) -> Headers:
    """Drops binary metadata, such as an error's details, in which no mask can find anything."""
    return edited(metadata, drop=[name for name in metadata if name.lower().endswith("-bin")])


def _masked_metadata(masker: Masker, metadata: Headers) -> Headers:
    with unmaskable_as_refusal("The response", sent=True):
        own = {name: metadata[name] for name in ("grpc-status", "grpc-message") if name in metadata}
        if "grpc-message" in own:
            own["grpc-message"] = as_message(mask_text(masker, unquote(own["grpc-message"]), MediaType()))
        return edited(mask_headers(masker, edited(_only_text(metadata), drop=own)), put=own)
