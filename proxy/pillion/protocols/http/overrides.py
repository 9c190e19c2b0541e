"""Refuses the headers and parameters that web frameworks obey in place of a request's real method or URL."""

import re
from contextlib import suppress
from urllib.parse import unquote_plus

from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import METHOD_OVERRIDE, URL_OVERRIDE, Headers, MediaType
from pillion.wire.stream import Chunks, Stream
from pillion.wire.url import Url

_IN_A_FORM = re.compile(r"(?:^|[&;]) *[_. ]method=([^&;]*)", re.IGNORECASE)  # PHP reads . and space as _
_IN_A_PART = re.compile(
    r"""name\*?=(?:[\w-]*'')?"?[_. ]method\b[^\r\n]{0,256}(?:\r?\n[^\r\n]{1,256}){0,4}\r?\n\r?\n(\w+)\r?\n""",
    re.IGNORECASE,
)
_IN_JSON = re.compile(r'"_method"\s{0,64}:\s{0,64}"(\w{1,16})"')
_OVERLAP = 2048


def refuse_overrides_in_head(method: str, url: Url, headers: Headers) -> None:
    for name, value in headers.items():
        if name[0] in "xX" and (
            (METHOD_OVERRIDE.fullmatch(name) and value.upper() != method)
            or (URL_OVERRIDE.fullmatch(name) and value.lower() != url.authority)
        ):
            raise Unreadable(f"the header {name} overrides the method or the URL; send the real one")
    if url.query:
        _refuse_others(method, _IN_A_FORM.findall(unquote_plus(url.query)))


def refuse_overrides_in_body(method: str, media: MediaType, body: bytes) -> None:
    text = body.decode("latin-1")
    if media.is_multipart:
        _refuse_others(method, _IN_A_PART.findall(text))
    elif media.is_form or not media.name:  # Rack reads a POST without a type as a form
        _refuse_others(method, _IN_A_FORM.findall(unquote_plus(text)))
    elif media.is_json and ("_method" in text or "\\u00" in text):  # Laravel looks there too
        given = None
        with suppress(Unreadable, AttributeError):
            given = exact_json.loads(text).get("_method")
        _refuse_others(method, [given] if isinstance(given, str) else [])


async def watched_for_overrides(method: str, media: MediaType, body: Stream) -> Chunks:
    """Passes an upload on, and breaks it off before the piece that would complete an override."""
    pattern = _IN_A_PART if media.is_multipart else _IN_JSON if media.is_json else _IN_A_FORM
    tail = ""
    async for chunk in body:
        text = tail + chunk.decode("latin-1")
        plain = unquote_plus(text) if pattern is _IN_A_FORM else text
        if "method" in plain.lower():
            _refuse_others(method, [found for found in pattern.findall(plain) if not method.startswith(found.upper())])
        tail = text[-_OVERLAP:]
        yield chunk


def _refuse_others(method: str, given: list[str]) -> None:
    if any(each.upper() != method for each in given):
        raise Unreadable("the parameter _method overrides the method; send the real one")
