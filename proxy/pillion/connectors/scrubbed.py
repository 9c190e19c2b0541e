"""Stars out Pillion's own credentials wherever an upstream's answer echoes them."""

import asyncio
from dataclasses import replace

from pillion.call import Answer
from pillion.masking.scrubbing import Scrubber
from pillion.refusal import Code, Refusal
from pillion.wire.codings import decoded, decoded_stream
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, for_new_body
from pillion.wire.stream import Chunks, Stream


async def scrubbed(answer: Answer, scrubber: Scrubber, limit: int, retry_advice: str) -> Answer:
    answer = replace(answer, headers=Headers((name, scrubber.text(value)) for name, value in answer.headers.items()))
    is_encoded = "content-encoding" in answer.headers
    if isinstance(body := answer.body, Stream):
        if answer.status == 101:
            return replace(answer, body=body.through(lambda messages: _messages(messages, scrubber)))
        if is_encoded:
            body = decoded_stream(answer.headers, body)
            answer = replace(answer, headers=for_new_body(answer.headers, None))
        return replace(answer, body=body.through(lambda chunks: _chunks(chunks, scrubber, retry_advice)))
    try:
        plain = await asyncio.to_thread(decoded, answer.headers, body, limit) if is_encoded else body
    except Unreadable as error:
        raise _unscrubbable(error, retry_advice) from None
    if (clean := scrubber.whole(plain)) == plain:
        return answer
    return replace(answer, headers=for_new_body(answer.headers, clean), body=clean)


async def _messages(messages: Stream, scrubber: Scrubber) -> Chunks:
    async for message in messages:
        yield type(message)(scrubber.whole(message))


async def _chunks(chunks: Stream, scrubber: Scrubber, retry_advice: str) -> Chunks:
    held = b""
    try:
        async for chunk in chunks:
            ready, held = scrubber.so_far(held + chunk)
            yield ready
    except Unreadable as error:
        raise _unscrubbable(error, retry_advice) from None
    yield held


def _unscrubbable(error: Unreadable, retry_advice: str) -> Refusal:
    detail = f"The answer must be checked for Pillion's credentials, and cannot be: {error}.{retry_advice}"
    return Refusal(Code.UNMASKABLE, detail, sent=True)
