"""Sends the gRPC calls that agents make through the proxy, and finds the descriptors for them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from pillion.core.errors import unreadable_as
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.policy.proxied import ProxiedCapability
from pillion.protocols.grpc.calls import GrpcCall, GrpcResponse
from pillion.protocols.grpc.framing import Unframer, framed, messages_of
from pillion.protocols.grpc.statuses import http_status_in
from pillion.protocols.http.request import HttpRequest
from pillion.wire.descriptors import REFLECTION_METHODS, Descriptors, GrpcMethod, by_reflection
from pillion.wire.errors import Unreadable
from pillion.wire.headers import USER_AGENT, Headers, MediaType, edited
from pillion.wire.stream import Chunks, Stream, read_whole
from pillion.wire.values import replace

Send = Callable[[HttpRequest], Awaitable[Result]]
_KEPT, _FAILURE_KEPT, _MAX_KEPT = 60, 2, 256
_REFLECT_WITHIN = 5


async def relay(call: GrpcCall, send: Send, limit: int) -> Result:
    if call.joins:
        await call.joins(call.as_sent())
        return GrpcResponse(200, Headers())
    reply = await send(call.as_request())
    if reply.status != 200 or not MediaType.of(reply.headers).is_grpc or not reply.trailers:
        return reply  # a gateway's own error, say, which clients know how to read
    headers, trailers = edited(reply.headers, drop=("grpc-encoding", "content-length")), reply.trailers
    if "grpc-status" in headers:  # it has ended in its head
        headers, trailers = (
            Headers({"content-type": headers["content-type"]}),
            edited(headers, drop=["content-type"]).copy,
        )

    async def each(body: Stream) -> Chunks:
        with unreadable_as(Code.UPSTREAM_FAILED, "The response cannot be read", sent=True):
            async for message in messages_of(body, reply.headers, limit):
                yield framed([message])

    body = Stream.of(reply.body).through(each)
    is_single = call.method and not call.method.streams_responses
    if not (is_single or isinstance(reply.body, bytes)):
        return GrpcResponse(200, headers, body, trailers=trailers, method=call.method)
    with unreadable_as(Code.UPSTREAM_FAILED, "The response cannot be read", sent=True):
        whole = await read_whole(body, limit)
    return GrpcResponse(http_status_in(trailers()), headers, whole, trailers=trailers, method=call.method)


class MethodFinder:
    def __init__(self) -> None:
        self._known: dict[object, tuple[float, asyncio.Task[Descriptors | None]]] = {}

    async def find(
        self, request: HttpRequest, rule: ProxiedCapability, agent: str, send: Send, limit: int
    ) -> GrpcMethod | None:
        """Takes a method from its rule's descriptor set, or else asks its server. Calls at once share one question."""
        service, name = ["", *request.url.segments][-2:]
        key = rule.descriptor_set or (request.url.origin, service, agent, rule.name)
        since, task = self._known.pop(key, (0, None))
        if not task or (task.done() and time.monotonic() - since > (_KEPT if task.result() else _FAILURE_KEPT)):
            since, task = time.monotonic(), asyncio.create_task(_descriptors(request, service, rule, send, limit))
        self._known[key] = since, task
        if len(self._known) > _MAX_KEPT:
            del self._known[next(iter(self._known))]
        descriptors = await asyncio.shield(task)
        return descriptors.method(f"{service}/{name}") if descriptors else None


async def _descriptors(
    request: HttpRequest, service: str, rule: ProxiedCapability, send: Send, limit: int
) -> Descriptors | None:
    if rule.descriptor_set:
        return Descriptors(rule.descriptor_set)
    headers = Headers({"content-type": "application/grpc", "user-agent": USER_AGENT})
    headers.extend(("authorization", each) for each in request.headers.getall("authorization", ()))

    async def reflect(path: str, message: bytes) -> bytes:
        reply = await send(
            replace(request, url=replace(request.url, path=path), headers=headers, body=framed([message]))
        )
        return next(Unframer(reply.headers, limit).feed(await read_whole(reply.body, limit)), b"")

    for path in REFLECTION_METHODS:
        with suppress(Refusal, Unreadable, TimeoutError):
            async with asyncio.timeout(_REFLECT_WITHIN):
                if (found := await by_reflection(partial(reflect, path), [service])).methods:
                    return found
    return None
