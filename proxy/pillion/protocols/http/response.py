"""An HTTP response as a result, and how it is masked in whatever form its body takes."""

from functools import partial
from typing import Self

from pillion.core.errors import refusal_to_mask, unmaskable_as_refusal
from pillion.core.offload import offload_if_large
from pillion.core.result import Result, ResultMask
from pillion.masking.bodies import mask_body
from pillion.masking.headers import mask_headers
from pillion.masking.masker import Masker
from pillion.masking.streams.body import BodyStream
from pillion.masking.styles import Blocked
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.models.providers import following_deltas
from pillion.wire import exact_json
from pillion.wire.codings import decoded, decoded_stream
from pillion.wire.errors import TooLarge, Unreadable
from pillion.wire.headers import Headers, MediaType, declared_length, for_new_body
from pillion.wire.stream import Chunks, Stream, discard, read_whole
from pillion.wire.values import frozen, replace

# A response that is over this soon is masked whole, and so keeps a true length and can still be refused cleanly.
_HEAD_START_SECONDS = 0.05
_HEAD_START_BYTES = 1024 * 1024


@frozen
class HttpResponse(Result):
    @classmethod
    def of_json(cls, document: object, status: int = 200) -> Self:
        body = exact_json.dumps(document).encode()
        return cls(status, Headers({"content-type": "application/json", "content-length": str(len(body))}), body)

    async def masked(self, mask: ResultMask) -> Result:
        try:
            if self.status == 206:
                raise Unreadable("it is only a part of a body")
            headers = mask_headers(mask.masker, self.headers)
            response = self if headers is self.headers else replace(self, headers=headers)
            if isinstance(mask.operation, HttpRequest) and mask.operation.method == "HEAD":
                return replace(response, headers=for_new_body(headers, None))  # they describe the unmasked body
            if isinstance(self.body, Stream):
                return await response._masked_stream(mask, self.body)
            return await response._masked_whole(mask, self.body)
        except BaseException as error:
            await discard(self.body)
            if isinstance(error, Blocked | Unreadable):
                raise refusal_to_mask(error, "The response", mask.retry_advice, sent=True) from None
            raise

    def _masked_content(self, masker: Masker, plain: bytes) -> bytes:
        return mask_body(following_deltas(masker), plain, MediaType.of(self.headers))

    async def _masked_whole(self, mask: ResultMask, body: bytes) -> Result:
        def masked_if_changed() -> bytes | None:
            if len(plain := decoded(self.headers, body, mask.max_body)) > mask.max_body:
                raise TooLarge(mask.max_body)
            return None if (masked := self._masked_content(mask.masker, plain)) == plain else masked

        masked = await offload_if_large(
            len(body) * (64 if "content-encoding" in self.headers else 1), masked_if_changed
        )
        if masked is None:
            return self if body is self.body else replace(self, body=body)
        return replace(self, headers=for_new_body(self.headers, masked), body=masked)

    async def _masked_stream(self, mask: ResultMask, body: Stream) -> Result:
        media, length, limit = MediaType.of(self.headers), declared_length(self.headers), mask.max_body
        if not media.is_event_stream:
            if length is not None and length <= limit:
                return await self._masked_whole(mask, await read_whole(body, limit))
            start, rest = await body.head_start(_HEAD_START_SECONDS, min(_HEAD_START_BYTES, limit))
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


async def _masked_chunks(mask: ResultMask, plain: Stream, media: MediaType, is_bounded: bool) -> Chunks:
    with unmaskable_as_refusal("The response", mask.retry_advice, sent=True):
        stream, size = BodyStream(following_deltas(mask.masker), media, mask.max_body), 0
        async for chunk in plain:
            if is_bounded and (size := size + len(chunk)) > mask.max_body:
                raise TooLarge(mask.max_body)
            if masked := await offload_if_large(len(chunk), partial(stream.feed, chunk)):
                yield masked
        yield await offload_if_large(mask.max_body, partial(stream.feed, b"", final=True))
