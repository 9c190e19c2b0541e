"""An HTTP request as an operation."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY
from typing import Self

from pillion.core.errors import unreadable_as
from pillion.core.operation import Operation
from pillion.core.refusal import Code
from pillion.core.target import UrlTarget
from pillion.masking.bodies import mask_body
from pillion.masking.formats.forms import mask_form, mask_path
from pillion.masking.masker import Masker
from pillion.protocols.http.fingerprint import canonical_body, stable_headers
from pillion.protocols.http.overrides import refuse_overrides_in_body, refuse_overrides_in_head, watched_for_overrides
from pillion.wire.arguments import Arguments
from pillion.wire.codings import accepting_only_readable
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, MediaType, edited, for_new_body
from pillion.wire.stream import Chunks, Stream
from pillion.wire.url import Url
from pillion.wire.values import frozen, replace

_SIGNED_RANGE = re.compile(r"SignedHeaders=(?:[\w-]+;)*range\b")


@frozen
class HttpRequest(Operation):
    _: KW_ONLY
    method: str
    url: Url
    is_http2: bool = False

    @property
    def target(self) -> UrlTarget:
        return UrlTarget(self.method, self.url)

    @property
    def query(self) -> str | None:
        return self.url.query

    @property
    def needs_whole_body(self) -> bool:
        return MediaType.of(self.headers).is_form  # any of its fields could override the method

    def arguments(self, in_path: Mapping[str, str], max_body: int) -> Arguments:
        return Arguments(in_path, self.url.query, self.content(max_body), MediaType.of(self.headers))

    def action(self, max_body: int) -> str | None:
        """Reads the action as AWS's JSON and query APIs give it. None unless every server would read the same."""
        targets, media = self.headers.getall("x-amz-target", []), MediaType.of(self.headers)
        if targets:
            is_plain = len(targets) == 1 and not self.url.query and media.name.startswith("application/x-amz-json")
            return targets[0].rpartition(".")[2] if is_plain and re.fullmatch(r"[\w.]+", targets[0]) else None
        with suppress(Unreadable):
            is_query_api = isinstance(self.body, bytes) and (media.is_form or not self.body)
            found = self.arguments({}, max_body).find("Action") if is_query_api else None
            return found.value if found and re.fullmatch(r"\w+", str(found.value)) else None
        return None

    def with_argument(self, name: str | None, text: str, max_body: int) -> Self:
        query, body = self.arguments({}, max_body).with_text(name, text) if name else (None, text.encode())
        return replace(self, url=replace(self.url, query=query)) if body is None else self.with_body(body)

    def with_body(self, body: bytes) -> Self:
        return replace(self, body=body, headers=for_new_body(self.headers, body))

    def masked(self, masker: Masker, max_body: int) -> Self:
        plain = self.content(max_body)
        masked = mask_body(masker, plain, MediaType.of(self.headers))
        return replace(self if masked == plain else self.with_body(masked), url=masked_url(masker, self.url))

    def for_result_mask(self, masker: Masker) -> Self:
        return self.with_headers(asking_for_a_whole_body(self.headers))

    def fingerprint(self, max_body: int) -> Iterator[bytes]:
        yield f"{self.method} {self.url}".encode()
        yield stable_headers(self.headers)
        yield from canonical_body(self, max_body)

    def refuse_overrides(self) -> None:
        refuse_overrides_in_head(self.method, self.url, self.headers)

    def refuse_overrides_in_body(self, max_body: int) -> Self:
        media = MediaType.of(self.headers)
        if not self.body or not (media.is_form or media.is_multipart or media.is_json or not media.name):
            return self
        if isinstance(self.body, bytes):
            refuse_overrides_in_body(self.method, media, self.content(max_body) if media.is_form else self.body)
            return self

        async def watched(body: Stream) -> Chunks:
            with unreadable_as(Code.BAD_REQUEST, "This upload was broken off"):
                async for chunk in watched_for_overrides(self.method, media, body):
                    yield chunk

        return replace(self, body=self.body.through(watched))


def masked_url(masker: Masker, url: Url) -> Url:
    return replace(url, path=mask_path(masker, url.path), query=url.query and mask_form(masker, url.query))


def asking_for_a_whole_body(headers: Headers) -> Headers:
    """Drops `Range`, since a part of a body could hold half a value, and any coding that Pillion cannot undo."""
    is_signed = _SIGNED_RANGE.search(headers.get("authorization", ""))  # without it, the signature would fail
    if ("range" in headers or "request-range" in headers) and not is_signed:
        headers = edited(headers, drop=("range", "request-range", "if-range"))
    return accepting_only_readable(headers)
