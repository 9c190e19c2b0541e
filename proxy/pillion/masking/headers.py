"""Masks header values, such as a Location that holds an address."""

import re

from pillion.masking.formats.forms import mask_url
from pillion.masking.formats.plain import mask_plain
from pillion.masking.masker import Masker
from pillion.wire.headers import Headers

_PROTOCOL = frozenset(
    "accept accept-encoding cache-control content-encoding content-length content-type date expires last-modified "
    "mcp-protocol-version mcp-session-id sec-websocket-accept server vary".split()
)
_URLS = frozenset({"location", "content-location", "referer"})
# A caller's own key is what its request is for; masking it would only break the call.
_CREDENTIAL = re.compile(r"authorization|cookie|.*(?:api-?key|-token|idempotency-key)")


def mask_headers(masker: Masker, headers: Headers, *, of_request: bool = False) -> Headers:
    masked = None
    for index, (name, value) in enumerate(headers.items()):
        if (lowered := name.lower()) in _PROTOCOL or (of_request and _CREDENTIAL.fullmatch(lowered)):
            continue
        if field := masker.fields.cover([lowered.removeprefix("x-")]):
            new = masker.for_field(field, value)
        else:
            new = mask_url(masker, value) if lowered in _URLS else mask_plain(masker.without_fields, value)
        if new != value:
            masked = masked or list(headers.items())
            masked[index] = name, new
    return Headers(masked) if masked else headers
