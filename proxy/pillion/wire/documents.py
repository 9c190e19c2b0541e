"""A body as a value that can stand inside JSON."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, MediaType
from pillion.wire.text import as_text, charset_of


def as_document(headers: Headers, body: bytes) -> Any:
    """Converts a body to a JSON value: JSON as itself, other text as a string, and anything else as `{"base64": …}`."""
    media = MediaType.of(headers)
    try:
        text = as_text(body, charset_of(media, body))
    except Unreadable:
        return {"base64": base64.b64encode(body).decode()}
    with suppress(Unreadable):
        if media.is_json or text.lstrip().startswith(("{", "[")):
            return exact_json.loads(text)
    return text or None


def dig(document: Any, *path: str | int) -> Any:
    """Follows a path into a document, and gives None where the document has another shape."""
    try:
        for step in path:
            document = document[step]
    except (LookupError, TypeError):
        return None
    return document


def leaves(document: Any, *, with_keys: bool = False) -> Iterator[Any]:
    """Yields every value in a document that is neither a list, an object nor null, in order."""
    pending = [document]
    while pending:
        if isinstance(value := pending.pop(), dict):
            pairs = reversed(exact_json.pairs_of(value))
            pending += (each for key, item in pairs for each in ((item, key) if with_keys else (item,)))
        elif isinstance(value, list | tuple):
            pending += reversed(value)
        elif value is not None:
            yield value


def text_of(content: Any) -> str:
    """Joins the text of a message whose content is a string, or a list of parts."""
    if isinstance(content, list):
        return "\n".join(text for part in content if isinstance(text := dig(part, "text"), str))
    return content if isinstance(content, str) else ""
