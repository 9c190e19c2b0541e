"""Applies a masker to the whole of a call or an answer, whatever form its body takes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from pillion.call import Answer
from pillion.guards.guard import Handler, Permitted, offload_if_large
from pillion.masking.bodies import mask_body
from pillion.masking.formats.forms import mask_form, mask_path
from pillion.masking.formats.mcp import mask_event, mask_message
from pillion.masking.headers import mask_headers
from pillion.masking.masker import Masker
from pillion.masking.streams.body import BodyStream
from pillion.masking.streams.messages import MessageStream
from pillion.masking.styles import Blocked
from pillion.refusal import Code, Refusal
from pillion.wire import exact_json, mcp
from pillion.wire.codings import accepting_only_readable, decoded, decoded_stream
from pillion.wire.errors import TooLarge, Unreadable
from pillion.wire.headers import MediaType, declared_length, edited, for_new_body
from pillion.wire.messages import Close, Message, Text
from pillion.wire.stream import Chunks, Stream, discard, read_whole
from pillion.wire.text import as_text

# An answer that is over this soon is masked whole, and so keeps a true length and can still be refused cleanly.
_HEAD_START_SECONDS = 0.05
_HEAD_START_BYTES = 1024 * 1024


@contextmanager
def refusing(lead: str, after: str = "", *, sent: bool = False) -> Iterator[None]:
    try:
        yield
    except Blocked as blocked:
        detail = f"{lead} holds a value of the kind {blocked.kind}, which may not pass here.{after}"
        raise Refusal(Code.DATA_BLOCKED, detail, sent=sent) from None
    except Unreadable as error:
        code = Code.TOO_LARGE if isinstance(error, TooLarge) and not sent else Code.UNMASKABLE
        raise Refusal(code, f"{lead} must be masked, and cannot be: {error}.{after}", sent=sent) from None


async def rewrite_call(masker: Masker, call: Permitted, max_body: int) -> Permitted:
    def rewritten() -> Permitted:
        query = call.url.query and mask_form(masker, call.url.query)
        url = replace(call.url, path=mask_path(masker, call.url.path), query=query)
        plain = call.plain_content(max_body)
        masked = mask_body(masker, plain, MediaType.of(call.headers))
        rpc = call.rpc and replace(call.rpc, envelope=mask_message(masker, call.rpc.envelope))
        if rpc and call.rpc and rpc.subject != call.rpc.subject:
            raise Unreadable("the name of what it asks for would change")
        return replace(call if masked == plain else call.with_content(masked), url=url, rpc=rpc)

    async def messages(flow: Stream) -> Chunks:
        with refusing("A message", " It was not sent."):
            async for message in _messages(masker, flow, max_body):
                yield message

    with refusing("This request", " Nothing was sent."):
        call = await offload_if_large(call.weight, rewritten)
    return replace(call, messages=call.messages.through(messages)) if call.messages else call


async def rewriting_answer(masker: Masker, call: Permitted, onward: Handler, max_body: int) -> Answer:
    if aside := call.aside:

        async def masked_aside(message: mcp.Message) -> None:
            with suppress(Blocked, Unreadable):  # it is then left out
                await aside(mask_message(masker, message))

        call = replace(call, aside=masked_aside)
    answer = await onward(_asking_for_all(call))
    return answer if answer.is_receipt else await _AnswerRewrite(masker, call, max_body)(answer)


def _asking_for_all(call: Permitted) -> Permitted:
    """A part of a body could hold half a value."""
    headers = call.headers
    if "range" in headers or "request-range" in headers:
        headers = edited(headers, drop=("range", "request-range", "if-range"))
    headers = accepting_only_readable(headers)
    return call if headers is call.headers else replace(call, headers=headers)


class _AnswerRewrite:
    def __init__(self, masker: Masker, call: Permitted, max_body: int) -> None:
        self._masker = masker
        self._max_body = max_body
        self._call = call
        self._after = ""

    async def __call__(self, answer: Answer) -> Answer:
        self._after = self._call.retry_advice(answer.status)
        try:
            with refusing("The answer", self._after, sent=True):
                if answer.status == 206:
                    raise Unreadable("it is only a part of a body")
                if (headers := mask_headers(self._masker, answer.headers)) is not answer.headers:
                    answer = replace(answer, headers=headers)
                if self._call.method == "HEAD":  # they would describe the body before masking
                    return replace(answer, headers=for_new_body(headers, None))
                if isinstance(answer.body, Stream):
                    return await self._of_stream(answer, answer.body)
                return await self._of_whole(answer, answer.body)
        except BaseException:
            await discard(answer.body)
            raise

    async def _of_whole(self, answer: Answer, body: bytes) -> Answer:
        def masked_if_changed() -> bytes | None:
            if len(plain := decoded(answer.headers, body, self._max_body)) > self._max_body:
                raise TooLarge(self._max_body)
            is_from_mcp = self._call.rpc or self._call.capability.connector_kind == "mcp"
            if (media := MediaType.of(answer.headers)).name == mcp.MEDIA_TYPE and is_from_mcp:
                return exact_json.dumps(mask_message(self._masker, exact_json.loads(plain.decode()))).encode()
            masked = mask_body(self._masker, plain, media)
            return None if masked == plain else masked

        masked = await offload_if_large(
            len(body) * (64 if "content-encoding" in answer.headers else 1), masked_if_changed
        )
        if masked is None:
            return answer if body is answer.body else replace(answer, body=body)
        return Answer(answer.status, for_new_body(answer.headers, masked), masked, answer.on_delivered)

    async def _of_stream(self, answer: Answer, body: Stream) -> Answer:
        media, length = MediaType.of(answer.headers), declared_length(answer.headers)
        if answer.status == 101:
            return replace(
                answer, body=body.through(lambda flow: self._refusing(_messages(self._masker, flow, self._max_body)))
            )
        if media.is_event_stream and self._call.capability.match.is_mcp:
            return replace(answer, body=body.through(lambda events: self._refusing(_mcp_events(self._masker, events))))
        if not media.is_event_stream:
            if length is not None and length <= self._max_body:
                return await self._of_whole(answer, await read_whole(body, self._max_body))
            start, rest = await body.head_start(_HEAD_START_SECONDS, min(_HEAD_START_BYTES, self._max_body))
            if not rest or not BodyStream.can_read(self._masker, media, start):
                return await self._of_whole(
                    answer, await read_whole(rest.after(start) if rest else start, self._max_body)
                )
            body = rest.after(start)
        expands = "content-encoding" in answer.headers and not media.is_event_stream
        body = decoded_stream(answer.headers, body).through(
            lambda plain: self._refusing(self._flow(plain, media, expands))
        )
        return replace(
            answer,
            headers=for_new_body(answer.headers, None),
            body=body if media.is_event_stream else await body.primed(),
        )

    async def _flow(self, plain: Stream, media: MediaType, is_bounded: bool) -> Chunks:
        stream, size = BodyStream(self._masker, media, self._max_body), 0
        async for chunk in plain:
            if is_bounded and (size := size + len(chunk)) > self._max_body:
                raise TooLarge(self._max_body)
            if masked := await offload_if_large(len(chunk), partial(stream.feed, chunk)):
                yield masked
        yield await offload_if_large(self._max_body, partial(stream.feed, b"", final=True))

    async def _refusing(self, chunks: Chunks) -> Chunks:
        with refusing("The answer", self._after, sent=True):
            async for chunk in chunks:
                yield chunk


async def _mcp_events(masker: Masker, events: Stream) -> Chunks:
    """The relay hands them on one to a chunk."""
    async for event in events:
        yield (await offload_if_large(len(event), partial(mask_event, masker, event.decode()))).encode()


async def _messages(masker: Masker, flow: Stream, limit: int) -> Chunks:
    """A binary message must be text all the same, or nothing could be said of what it holds."""
    stream = MessageStream(masker, limit)
    async for message in flow:
        if isinstance(message, Close):
            before, masked = stream.flush(), Close(message[:2] + mask_body(masker, message[2:], MediaType()))
        elif isinstance(message, Message):
            before, text = await offload_if_large(len(message), partial(stream.feed, as_text(message)))
            masked = type(message)(text.encode())  # type: ignore[assignment]
        else:
            continue
        for event in before:
            yield Text(exact_json.dumps(event).encode())
        yield masked
