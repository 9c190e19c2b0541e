"""Header lists, in their order and with their repeats."""

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from email.message import Message
from email.utils import collapse_rfc2231_value, mktime_tz, parsedate_tz
from functools import lru_cache

from multidict import CIMultiDict

Headers = CIMultiDict[str]

# Frameworks obey these in place of the request line. CGI reads _ in a header's name as -.
METHOD_OVERRIDE = re.compile(r"x[-_](?:http[-_]method(?:[-_]override)?|method[-_]override)", re.IGNORECASE)
URL_OVERRIDE = re.compile(r"x[-_](?:(?:original|rewrite)[-_]ur[li]|(?:forwarded[-_])?host)", re.IGNORECASE)
USER_AGENT = "pillion"  # of Pillion's own requests; some APIs refuse one that has none
# RFC 9110 §7.6.1, and the proxy's own two.
HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"}
    | {"proxy-authenticate", "proxy-authorization"}
)
# Computed over a body's exact bytes, so untrue once the body is changed.
DIGESTS = (
    *("etag", "content-md5", "digest", "content-digest", "repr-digest", "accept-ranges", "x-goog-hash", "x-amz-crc32"),
    *("x-ms-blob-content-md5", "x-ms-content-crc64", "x-oss-hash-crc64ecma"),
    *(
        f"x-amz-checksum-{each}"
        for each in "crc32 crc32c crc64nvme md5 sha1 sha256 sha512 xxhash3 xxhash64 xxhash128 type".split()
    ),
)


def end_to_end(headers: Headers | list[tuple[str, str]]) -> Headers:
    """Returns the headers that a proxy passes on.

    Those named `Pillion-…` are Pillion's alone to set, in both directions.
    """
    kept = Headers(headers)
    for name in _not_passed_on("\n".join(kept), ",".join(kept.getall("connection", ()))):
        kept.popall(name, None)
    return kept


@lru_cache(maxsize=64)  # a client, or a server, sends the same names again and again
def _not_passed_on(names: str, connection: str) -> tuple[str, ...]:
    barred = HOP_BY_HOP.union(each.strip() for each in connection.lower().split(","))
    return tuple(
        name for name in names.lower().split("\n") if name in barred or name.startswith(("pillion-", "pillion_"))
    )


def edited(headers: Headers, *, drop: Iterable[str] = (), put: Mapping[str, str] | None = None) -> Headers:
    copy = headers.copy()
    for name in drop:
        copy.popall(name, None)
    if put:
        copy.update(put)
    return copy


def for_new_body(headers: Headers, body: bytes | None) -> Headers:
    """Headers made true for a body that was decoded and changed. `None` is a body whose length is not yet known."""
    copy = edited(headers, drop=(*DIGESTS, "content-encoding"))
    if body is None:
        copy.popall("content-length", None)
    else:
        copy["content-length"] = str(len(body))
    return copy


def declared_length(headers: Headers) -> int | None:
    length = headers.get("content-length", "")
    return int(length) if length.isdecimal() else None


def preferences(headers: Headers) -> dict[str, str]:
    """Parses a request's `Prefer` headers, as RFC 7240 defines them."""
    stated = (
        item.partition(";")[0].partition("=") for line in headers.getall("prefer", ()) for item in line.split(",")
    )
    return {name.strip().lower(): value.strip(' "') for name, _, value in stated}


def bearer_token(value: str) -> str | None:
    scheme, _, token = value.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


@dataclass(frozen=True, slots=True)
class MediaType:
    name: str = ""
    charset: str | None = None
    boundary: str | None = None

    @classmethod
    def of(cls, headers: Headers) -> "MediaType":
        return _media_type(headers.get("content-type", ""))

    @property
    def is_json(self) -> bool:
        return self.name.endswith(("/json", "+json"))

    @property
    def is_form(self) -> bool:
        return self.name == "application/x-www-form-urlencoded"

    @property
    def is_multipart(self) -> bool:
        return self.name.startswith("multipart/")

    @property
    def is_markup(self) -> bool:
        return self.name.endswith(("/xml", "+xml", "/html"))

    @property
    def is_table(self) -> bool:
        return self.name.endswith(("/csv", "/tab-separated-values"))

    @property
    def is_json_lines(self) -> bool:
        return self.name.endswith(("ndjson", "/jsonl", "jsonlines", "json-lines"))

    @property
    def is_grpc(self) -> bool:
        return self.name.partition("+")[0] == "application/grpc"

    @property
    def is_event_stream(self) -> bool:
        return self.name == "text/event-stream"


@lru_cache(maxsize=256)
def _media_type(value: str) -> MediaType:
    return MediaType(value.partition(";")[0].strip().lower(), parameter(value, "charset"), parameter(value, "boundary"))


def parameter(value: str, name: str) -> str | None:
    """Returns one `name=…` of a header such as Content-Type or Content-Disposition."""
    message = Message()
    message["header"] = value
    found = message.get_param(name, header="header")
    return collapse_rfc2231_value(found) if found else None


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Reads `Retry-After`, which is a number of seconds or a date (RFC 9110 §10.2.3)."""
    if (text := headers.get("retry-after", "").strip()).isascii() and text.isdecimal():
        return float(text[:12])
    date = parsedate_tz(text)
    return max(mktime_tz(date) - time.time(), 0) if date and 1970 < date[0] < 9999 else None
