"""Adds Pillion's own credentials to a call, and stars them out wherever the upstream's response echoes them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TypeVar

from pillion.core.operation import Effect, Operation
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result, retry_advice
from pillion.masking.scrubbing import Scrubber
from pillion.wire.codings import accepting_only_readable, decoded, decoded_stream
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, edited, for_new_body
from pillion.wire.stream import Chunks, Stream
from pillion.wire.values import replace

AnyOperation = TypeVar("AnyOperation", bound=Operation)


class CredentialInjector:
    def __init__(self, headers: Mapping[str, str], secrets: Iterable[str]) -> None:
        self._headers, self._scrubber = headers, Scrubber(filter(None, secrets))

    async def send(
        self, operation: AnyOperation, send: Callable[[AnyOperation], Awaitable[Result]], effect: Effect, max_body: int
    ) -> Result:
        if not self._headers:
            return await send(operation)
        twins = [name.replace("-", "_") for name in self._headers]  # CGI reads both spellings as one header
        headers = accepting_only_readable(edited(operation.headers, drop=twins, put=self._headers))
        result = await send(operation.with_headers(headers).for_scrubbing(self._scrubber))
        return await scrubbed_result(result, self._scrubber, max_body, retry_advice(effect, result.status))


async def scrubbed_result(response: Result, scrubber: Scrubber, limit: int, retry_advice: str) -> Result:
    def scrubbed(headers: Headers) -> Headers:
        return Headers((name, scrubber.text(value)) for name, value in headers.items())

    response = replace(response, headers=scrubbed(response.headers)).with_trailers(scrubbed)
    is_encoded = "content-encoding" in response.headers
    if isinstance(body := response.body, Stream):
        if response.status == 101:
            return replace(response, body=body.through(lambda messages: _messages(messages, scrubber)))
        if is_encoded:
            body = decoded_stream(response.headers, body)
            response = replace(response, headers=for_new_body(response.headers, None))
        return replace(response, body=body.through(lambda chunks: _chunks(chunks, scrubber, retry_advice)))
    try:
        plain = await asyncio.to_thread(decoded, response.headers, body, limit) if is_encoded else body
    except Unreadable as error:
        raise _unscrubbable(error, retry_advice) from None
    if (clean := scrubber.whole(plain)) == plain:
        return response
    return replace(response, headers=for_new_body(response.headers, clean), body=clean)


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
    detail = f"The response must be checked for Pillion's credentials, and cannot be: {error}.{retry_advice}"
    return Refusal(Code.UNMASKABLE, detail, sent=True)
