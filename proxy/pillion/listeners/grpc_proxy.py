"""A gRPC call through the proxy. A stream's messages are judged one by one, unless it can be judged whole."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from pillion.core.call import AuditDraft, Call
from pillion.core.errors import unreadable_as
from pillion.core.offload import offload_if_large
from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.listeners.exchange import IDLE_SECONDS
from pillion.listeners.requests import HttpCall
from pillion.pipeline import Pipeline
from pillion.policy.capability import Capability
from pillion.policy.proxied import ProxiedCapability
from pillion.protocols.grpc.calls import GrpcCall, GrpcResponse
from pillion.protocols.grpc.framing import messages_of
from pillion.wire.descriptors import GrpcMethod
from pillion.wire.errors import TooLarge, Unreadable
from pillion.wire.headers import MediaType
from pillion.wire.stream import Chunks, Stream
from pillion.wire.values import replace

_ENDS_WITHIN = 0.5  # without descriptors, a request that ends this soon is taken for one that does not stream
_MAX_MESSAGES = 10_000  # of a stream that is judged whole


async def serve(pipeline: Pipeline, call: HttpCall) -> Result:
    request, limit = call.operation, pipeline.policy.config.max_body
    call.audit.notes["grpc"] = True
    if not (permitted := pipeline.preview(unread := call.doing(GrpcCall.of(request, [], None)))):
        return await pipeline.refuse_unless_allowed(unread)
    rule = permitted.capability
    assert isinstance(rule, ProxiedCapability)
    method = await pipeline.hub.proxying.grpc_methods.find(
        request, rule, permitted.agent.name, pipeline.upstream_of(permitted), limit
    )
    incoming = Stream(messages_of(request.body, request.headers, limit))
    try:
        with unreadable_as(Code.BAD_REQUEST, "This call cannot be read"):
            messages, rest = await _read(incoming, method, permitted, limit)
    except Refusal as refusal:
        return await pipeline.refuse(unread, refusal)

    async def as_call(messages: list[bytes], is_several: bool = False) -> GrpcCall:
        weight = sum(map(len, messages)) * 4
        return await offload_if_large(weight, lambda: GrpcCall.of(request, messages, method, is_several=is_several))

    first = await as_call(messages, bool(method and method.streams_requests and not rest))
    if not rest:
        return _for_the_agent(await _judged(pipeline, call.doing(first), rule))
    outgoing = _Outgoing()
    pumping = asyncio.create_task(
        outgoing.pump(rest, lambda message: _follow(pipeline, call, rule, as_call, outgoing, message))
    )

    async def stop() -> None:
        pumping.cancel()
        await asyncio.gather(pumping, return_exceptions=True)
        await rest.aclose()

    try:
        result = await _judged(pipeline, call.doing(replace(first, later=Stream(outgoing.chunks()))), rule)
    except BaseException:
        await stop()
        raise
    body = Stream.of(result.body)

    async def close() -> None:
        await stop()
        await body.aclose()

    return _for_the_agent(replace(result, body=Stream(aiter(body), close)))


async def _read(
    incoming: Stream, method: GrpcMethod | None, call: Permitted, limit: int
) -> tuple[list[bytes], Stream | None]:
    """Returns all the messages, or the first and the stream of the rest."""
    rule = call.capability
    judges_each = rule.reads_arguments or rule.sql or rule.graphql or rule.destinations is not None
    is_kept = call.effect is Effect.WRITE and (rule.retry or rule.approval)
    is_whole = method and not (method.streams_requests and (method.streams_responses or judges_each or not is_kept))
    messages, size, chunks = list[bytes](), 0, aiter(incoming)
    while True:
        waiting = asyncio.ensure_future(anext(chunks, None))
        if not is_whole and (messages or not judges_each):  # a server may speak first, unless a message must be judged
            await asyncio.wait([waiting], timeout=0 if method and messages else _ENDS_WITHIN)
            if not waiting.done() or (messages and (method or waiting.result() is not None)):
                return messages, Stream(_resumed(waiting, chunks), partial(_cancelled, waiting))
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                message = await waiting
        except TimeoutError:
            raise Unreadable("its next message did not come") from None
        if message is None:
            return messages, None
        messages.append(message)
        if (size := size + len(message)) > limit or len(messages) > _MAX_MESSAGES:
            raise TooLarge(limit)
        if method and not method.streams_requests and messages[1:]:
            raise Unreadable("its method takes one message")


async def _resumed(waiting: Awaitable[bytes | None], chunks: Chunks) -> Chunks:
    if (first := await waiting) is not None:
        yield first
        async for chunk in chunks:
            yield chunk


async def _cancelled(waiting: asyncio.Future[bytes | None]) -> None:
    waiting.cancel()
    await asyncio.gather(waiting, return_exceptions=True)


def _judged(pipeline: Pipeline, call: Call, rule: Capability) -> Awaitable[Result]:
    assert isinstance(call.operation, GrpcCall)
    if call.operation.unreadable and rule.inspects_requests:
        detail = f"Nothing was sent: {rule.name} must read this message, and cannot: {call.operation.unreadable}."
        call = replace(call, fault=Refusal(Code.BAD_ARGUMENTS, detail))
    return pipeline.handle(call)


async def _follow(
    pipeline: Pipeline,
    opened: Call,
    rule: Capability,
    as_call: Callable[[list[bytes]], Awaitable[GrpcCall]],
    outgoing: "_Outgoing",
    message: bytes,
) -> None:
    """Judges a later message as a call of its own, by the rules of this moment."""
    operation, about = (
        replace(await as_call([message]), joins=outgoing.put),
        AuditDraft(notes={"grpc": True, "trace": opened.id}),
    )
    call, latest = Call(operation=operation, caller=opened.caller, audit=about), pipeline.latest
    now = latest.preview(call)
    if now and not now.capability.is_equivalent_to(rule):  # its responses would keep the old rule's masks
        call = replace(call, fault=Refusal(Code.NOT_ALLOWED, "The rule for this stream has changed. Call again."))
    await _judged(latest, call, rule)


class _Outgoing:
    """Hands the messages that have passed to the upstream's stream, one at a time."""

    def __init__(self) -> None:
        self._is_open = asyncio.Event()
        self._queue = asyncio.Queue[bytes | Refusal | None](1)

    async def put(self, message: bytes) -> None:
        await self._queue.put(message)

    async def chunks(self) -> Chunks:
        self._is_open.set()
        while (item := await self._queue.get()) is not None:
            if isinstance(item, Refusal):
                raise item
            yield item

    async def pump(self, messages: Stream, judge: Callable[[bytes], Awaitable[None]]) -> None:
        await self._is_open.wait()
        try:
            with unreadable_as(Code.BAD_REQUEST, "This call cannot be read"):
                async for message in messages:
                    await judge(message)
            await self._queue.put(None)
        except Refusal as refusal:
            refusal.detail += " The stream's earlier messages were sent."
            await self._queue.put(refusal)


def _for_the_agent(result: Result) -> Result:
    if isinstance(result, GrpcResponse):
        return replace(result, status=200)
    if result.is_replay and result.status == 200 and not MediaType.of(result.headers).is_grpc:
        raise Refusal(
            Code.POSSIBLE_DUPLICATE,
            "This write was made earlier, and its response was not kept.",
            task_id=result.task_id,
        )
    return result
