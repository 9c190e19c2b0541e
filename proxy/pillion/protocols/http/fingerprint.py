"""What makes two calls the same call, though a client that tries again changes some of the bytes."""

import re
from collections.abc import Iterator

from pillion.core.operation import Operation
from pillion.wire import exact_json
from pillion.wire.codings import decoded
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, MediaType
from pillion.wire.multipart import Multipart
from pillion.wire.text import as_text

# docs/writes.md lists these; keep the two in step.
_CHANGES_BY_ITSELF = re.compile(
    r"""
      traceparent | tracestate | baggage | b3 | x-b3-.* | uber-trace-id | sentry-trace | x-datadog-.* | newrelic
    | x-amzn-trace-id | x-cloud-trace-context | grpc-trace-bin | sw8
    | (?:.*-)?(?:request|correlation|trace|invocation)-id
    | (?:.*-)?(?:date|timestamp|nonce|signature|signature-input|signature-256) | digest | content-digest | content-md5
    | x-amz-content-sha256 | dpop | authorization | cookie
    | x-stainless-.* | amz-sdk-.* | (?:.*-)?(?:retry|retries|attempt)(?:-.*)? | x-envoy-.*
    | (?:x-)?idempotency-key | content-length | content-encoding | accept-encoding | expect
    """,
    re.VERBOSE,
)


def stable_headers(headers: Headers) -> bytes:
    lines = [
        f"{name.lower()}:{MediaType.of(headers).name if name.lower() == 'content-type' else value}"
        for name, value in headers.items()
        if not _CHANGES_BY_ITSELF.fullmatch(name.lower())
    ]
    return "\n".join(sorted(lines)).encode()


def canonical_body(operation: Operation, max_body: int) -> Iterator[bytes]:
    """Yields the body without its compression, its multipart boundary, or the order and spacing of its JSON."""
    body, media = operation.body, MediaType.of(operation.headers)
    assert isinstance(body, bytes)
    try:
        body = decoded(operation.headers, body, max_body)
        if media.is_multipart:
            parts = Multipart.parse(body, media).parts
            yield from (piece for part in parts for piece in (part.head, part.content))
        else:
            yield exact_json.dumps(exact_json.loads(as_text(body)), sort_keys=True).encode()
    except Unreadable:
        yield body
