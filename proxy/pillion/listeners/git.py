"""git over HTTP. A fetch is a read, a push is one write, and a push's refusal is a report that git prints."""

from contextlib import suppress

from pillion.connectors.git import PushReader
from pillion.core.call import Call
from pillion.core.errors import unreadable_as
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.listeners.exchange import IDLE_SECONDS
from pillion.listeners.problems import problem
from pillion.listeners.requests import HttpCall
from pillion.pipeline import Pipeline
from pillion.policy.proxied import GitCapability
from pillion.protocols.git.lines import FLUSH, PushHead, Reader, line
from pillion.protocols.git.push import PUSH, REPORT, GitRead
from pillion.protocols.http.response import HttpResponse
from pillion.wire.codings import decoded
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType, edited, for_new_body
from pillion.wire.stream import Chunks, Stream, read_whole
from pillion.wire.values import replace

ENDPOINTS = ("/info/refs", "/git-upload-pack", "/git-receive-pack")
_HEAD_BYTES = 256 * 1024
_DRAINED = 1024**3


async def serve(pipeline: Pipeline, call: HttpCall) -> Result:
    request, permitted = call.operation, pipeline.preview(call.doing(call.operation))
    url, media = request.url, MediaType.of(request.headers).name
    is_guarded = bool(permitted and isinstance(permitted.capability, GitCapability))
    if request.method == "POST" and url.path.endswith("/git-receive-pack") and media == PUSH:
        return await _push(pipeline, call, permitted if is_guarded else None)
    if is_guarded and (request.method, url.query) == ("GET", "service=git-receive-pack"):
        asking = request.with_headers(edited(request.headers, drop=["accept-encoding"]))
        return await _asking_for_whole_packs(await pipeline.handle(call.doing(asking)), pipeline.policy.config.max_body)
    is_a_fetch = media == "application/x-git-upload-pack-request" and request.method == "POST" and url.query is None
    if is_guarded and is_a_fetch and url.path.endswith("/git-upload-pack") and "receive-pack" not in url.path:
        return await pipeline.handle(call.doing(GitRead(**vars(request))))
    return await pipeline.handle(call.doing(request))


async def _asking_for_whole_packs(refs: Result, limit: int) -> Result:
    """Adds `no-thin` to a server's capabilities, so that git sends no delta against an object that Pillion lacks."""
    with unreadable_as(Code.UPSTREAM_FAILED, "The server's list of refs cannot be read"):
        refs = replace(refs, body=(body := await read_whole(refs.body, limit)))
        first = next((each for each in Reader(body).rest() if b"\0" in each), None) if refs.status == 200 else None
    if not first:
        return refs
    body = body.replace(line(first), line(first.rstrip(b"\n") + b" no-thin\n"), 1)
    return replace(refs, headers=for_new_body(refs.headers, body), body=body)


async def _push(pipeline: Pipeline, call: HttpCall, permitted: Permitted | None) -> Result:
    request, head = call.operation, None
    if request.body == FLUSH:
        return await pipeline.handle(call.doing(GitRead(**vars(request))))
    try:
        pipeline.identities.agent(call.caller)  # a stranger's body is not read
        start, rest = await Stream.of(request.body).head_start(IDLE_SECONDS, _HEAD_BYTES)
    except Refusal as refusal:
        return await pipeline.refuse(call, refusal)
    with suppress(Unreadable):
        head = PushHead.parse(start)
    body = Stream(_joined(start, rest)) if rest else start
    try:
        if not permitted:
            return await pipeline.handle(call.doing(replace(request, body=body)))
        return await pipeline.handle(
            await _as_a_push(pipeline, replace(call, operation=replace(request, body=body)), permitted)
        )
    except Refusal as refusal:
        if not (head and head.commands):
            raise
        await _drain(rest)  # git reads no answer until it has sent everything
        return _report(head, refusal, call)


async def _joined(start: bytes, rest: Stream) -> Chunks:
    """Yields a body again. Closing this leaves the rest open, to be drained."""
    yield start
    while (chunk := await anext(aiter(rest), None)) is not None:
        yield chunk


async def _as_a_push(pipeline: Pipeline, call: HttpCall, permitted: Permitted) -> Call:
    request, rule, limit = call.operation, permitted.capability, pipeline.policy.config.max_body
    try:
        with unreadable_as(Code.BAD_REQUEST, "Nothing was sent: this push must be read, and cannot be"):
            body = decoded(request.headers, await read_whole(request.body, limit), limit)
            if not (head := PushHead.parse(body)).commands:
                raise Unreadable("it names no ref")
            reader = PushReader(replace(request, body=body), head, pipeline.upstream_of(permitted), limit)
            is_read = bool(rule.approval or rule.reads_arguments or rule.may_hold_reads)
            return call.doing(
                await reader.read(for_a_person=is_read, for_a_mask=any(each.request for each in rule.masks))
            )
    except Refusal as refusal:
        return replace(call, fault=refusal)


async def _drain(rest: Stream | None) -> None:
    size = 0
    with suppress(Refusal):
        async for chunk in rest or Stream.of(b""):
            if (size := size + len(chunk)) > _DRAINED:
                return


def _report(head: PushHead, refusal: Refusal, call: Call) -> Result:
    reason = f"Pillion: {refusal.code}" + f", task {refusal.task_id}" * bool(refusal.task_id)
    body = head.refused(reason, f"Pillion: {refusal.code}: {refusal.detail} (call {call.id})")
    headers = edited(problem(refusal, call).headers, put={"content-type": REPORT, "content-length": str(len(body))})
    return HttpResponse(200, headers, body)
