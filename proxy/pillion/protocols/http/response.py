"""An HTTP response as a result, and how it is masked in whatever form its body takes."""

import re
from contextlib import aclosing, suppress
from functools import partial
from typing import Self

from pillion.core.errors import refusal_to_mask, unmaskable_as_refusal
from pillion.core.offload import QUICK_BYTES, offload_if_large
from pillion.core.result import Result, ResultMask
from pillion.core.target import UrlTarget
from pillion.masking.bodies import mask_body
from pillion.masking.everywhere import masked_everywhere
from pillion.masking.headers import mask_headers
from pillion.masking.masker import Masker
from pillion.masking.streams.body import BodyStream
from pillion.masking.styles import Blocked
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.models.providers import following_deltas, provider_of
from pillion.protocols.served import Subscription
from pillion.wire import exact_json
from pillion.wire.codings import decoded, decoded_stream, room_to_decode
from pillion.wire.errors import TooLarge, Unreadable
from pillion.wire.framings import framing_of
from pillion.wire.headers import DIGESTS, Headers, MediaType, declared_length, edited, for_new_body
from pillion.wire.stream import (
    SMALL_BYTES,
    Chunks,
    Stream,
    discard,
    give_room_back,
    read_whole,
    room_to_grow,
    with_pauses,
)
from pillion.wire.text import is_binary
from pillion.wire.values import frozen, replace

# A response that is over this soon is masked whole, and so keeps a true length and can still be refused cleanly.
_HEAD_START_SECONDS = 0.05
_HEAD_START_BYTES = 1024 * 1024
# With fields, JSON is waited for longer: a heading or a second copy of a value can stand anywhere in it.
_WAIT_FOR_JSON = 2
_FROM_THE_START = re.compile(r"bytes 0-(\d{1,19})/(\d{1,19})")
_COPIES = (b"logprobs", b'"context"', b"token_ids")


@frozen
class HttpResponse(Result):
    @classmethod
    def of_json(cls, document: object, status: int = 200) -> Self:
        body = exact_json.dumps(document).encode()
        return cls(status, Headers({"content-type": "application/json", "content-length": str(len(body))}), body)

    async def masked(self, mask: ResultMask) -> Result:
        try:
            headers = mask_headers(mask.masker, self.headers)
            response = self if headers is self.headers else replace(self, headers=headers)
            if self.trailers:
                response = response.with_trailers(partial(masked_trailers, mask.masker))
            if isinstance(mask.operation, HttpRequest) and mask.operation.method == "HEAD":
                return replace(response, headers=edited(headers, drop=DIGESTS))  # they could confirm a guess
            if mask.masker.passes_binary:
                response, is_binary = await response._sniffed(mask)
                if is_binary:
                    return response
            if self.status == 206:
                return await response._masked_part(mask)
            if isinstance(response.body, Stream):
                return await response._masked_stream(mask, response.body)
            return await response._masked_whole(mask, response.body)
        except BaseException as error:
            await discard(self.body)
            if isinstance(error, Blocked | Unreadable):
                raise refusal_to_mask(error, "The response", mask.retry_advice, sent=True) from None
            raise

    async def _sniffed(self, mask: ResultMask) -> tuple[Self, bool]:
        """Looks at the start of the body, and says whether it is binary."""
        media, target, response = MediaType.of(self.headers), mask.operation.target, self
        if isinstance(target, UrlTarget) and target.url.path.endswith(".whl.metadata"):
            return self, True  # it is a file out of a wheel, whose hash pip checks
        if media.is_event_stream:
            return self, False
        if "content-encoding" in self.headers:
            plain = decoded_stream(self.headers, Stream.of(self.body))
            response = replace(self, headers=for_new_body(self.headers, None), body=plain)
        if isinstance(start := response.body, Stream):
            start, rest = await start.head_start(_HEAD_START_SECONDS, 8192)
            response = replace(response, body=rest.after(start) if rest else start)
        return response, is_binary(media, start)

    async def _masked_part(self, mask: ResultMask) -> Result:
        """Masks a range that begins the body. Any other has lost the labels and the starts of its values."""
        if (
            not (covered := _FROM_THE_START.fullmatch(self.headers.get("content-range", "")))
            or "content-encoding" in self.headers
        ):
            raise Unreadable("it is a range that does not begin at the start; ask for the whole body")
        body, is_whole = await read_whole(self.body, mask.max_body), int(covered[1]) + 1 == int(covered[2])
        if not is_whole:  # the stream keeps back an end that could be half a value
            stream = BodyStream(mask.masker, MediaType.of(self.headers), mask.max_body)
            masked = await offload_if_large(len(body), partial(stream.feed, body))
            return replace(
                self, headers=self.headers if masked == body else for_new_body(self.headers, masked), body=masked
            )
        return await self._masked_whole(mask, body)

    def _masked_content(self, masker: Masker, plain: bytes) -> bytes:
        return mask_body(following_deltas(masker), plain, MediaType.of(self.headers))

    async def _masked_whole(self, mask: ResultMask, body: bytes) -> Result:
        def masked_if_changed() -> tuple[bytes | None, Masker]:
            if len(plain := decoded(self.headers, body, mask.max_body)) > mask.max_body:
                raise TooLarge(mask.max_body)
            masked, thorough = masked_everywhere(mask.masker, lambda masker: self._masked_content(masker, plain))
            if masked == plain:
                return None, thorough
            if mask.on_masked:
                mask.on_masked(plain, masked)
            return _without_copies(masked), thorough

        size = await room_to_decode(self.headers, body, mask.max_body)
        masked, thorough = await offload_if_large(size, masked_if_changed)
        if masked is None:
            return self if body is self.body else replace(self, body=body)
        headers = mask_headers(thorough.without_fields, self.headers) if thorough.fields else self.headers
        return replace(self, headers=for_new_body(headers, masked), body=masked)

    async def _masked_stream(self, mask: ResultMask, body: Stream) -> Result:
        media, length, limit = MediaType.of(self.headers), declared_length(self.headers), mask.max_body
        if not media.is_event_stream:
            if length is not None and length <= limit:
                return await self._masked_whole(mask, await read_whole(body, limit, length))
            start, rest = await body.head_start(_HEAD_START_SECONDS, min(_HEAD_START_BYTES, limit))
            if rest and mask.masker.fields and media.is_json and not framing_of(media, start, limit):
                start, rest = await rest.after(start).head_start(_WAIT_FOR_JSON, limit)
            if not rest or not BodyStream.can_read(mask.masker, media, start):
                return await self._masked_whole(mask, await read_whole(rest.after(start) if rest else start, limit))
            body = rest.after(start)
        expands = "content-encoding" in self.headers and not media.is_event_stream
        body = decoded_stream(self.headers, body).through(lambda plain: _masked_chunks(mask, plain, media, expands))
        return replace(
            self, headers=for_new_body(self.headers, None), body=body if media.is_event_stream else await body.primed()
        )


@frozen
class Receipt(HttpResponse):
    """Pillion's confirmation that it has taken an async call. It holds no data to mask."""

    async def masked(self, mask: ResultMask) -> Result:
        return self


def masked_trailers(masker: Masker, trailers: Headers) -> Headers:
    with unmaskable_as_refusal("The response", sent=True):
        return mask_headers(masker, edited(trailers, drop=DIGESTS))


async def _masked_chunks(mask: ResultMask, plain: Stream, media: MediaType, is_bounded: bool) -> Chunks:
    with unmaskable_as_refusal("The response", mask.retry_advice, sent=True):
        # Pillion's own subscriptions send whole records, which need not wait for each other.
        masker = mask.masker if isinstance(mask.operation, Subscription) else following_deltas(mask.masker)
        stream, size, held, room = BodyStream(masker, media, mask.max_body), 0, 0, SMALL_BYTES
        async with aclosing(with_pauses(plain, lambda: stream.patience)) as chunks:
            async for chunk in chunks:
                size, held = size + len(chunk or b""), held + len(chunk or b"")
                if is_bounded and size > mask.max_body:
                    raise TooLarge(mask.max_body)
                if held - len(chunk or b"") > room:  # one long event or value, which is kept until it ends
                    room = await room_to_grow(held, mask.max_body)
                if chunk is None:
                    masked = stream.release()
                else:
                    feed = partial(stream.feed, chunk)
                    masked = feed() if held < QUICK_BYTES else await offload_if_large(held, feed)
                if mask.on_masked and b"***" in masked:
                    mask.on_masked(chunk or b"", masked)
                if masked:
                    yield masked
                    if room > SMALL_BYTES:  # a stream may stay open for long after its one large event
                        await give_room_back()
                    held, room = 0, SMALL_BYTES
        yield await offload_if_large(held, partial(stream.feed, b"", final=True))


def _without_copies(masked: bytes) -> bytes:
    """Removes the parts of a model's response, such as `logprobs`, that would spell out what was masked."""
    if any(map(masked.__contains__, _COPIES)):
        with suppress(Unreadable, UnicodeError):
            if (provider := provider_of(document := exact_json.loads(masked.decode()))) and provider.drop_copies(
                document
            ):
                return exact_json.dumps(document).encode()
    return masked
