"""What makes two calls the same call, though a client that tries again changes some of the bytes."""

import re
from collections.abc import Iterator

from pillion.call import Call
from pillion.wire import exact_json
from pillion.wire.codings import decoded
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType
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


def identifying_parts(call: Call, body: bytes, max_body: int) -> Iterator[bytes]:
    media = MediaType.of(call.headers)
    lines = [
        f"{name.lower()}:{media.name if name.lower() == 'content-type' else value}"
        for name, value in call.headers.items()
        if not _CHANGES_BY_ITSELF.fullmatch(name.lower())
    ]
    yield f"{call.method} {call.url}".encode()
    yield call.rpc.identity if call.rpc else "\n".join(sorted(lines)).encode()
    try:
        body = decoded(call.headers, body, max_body)
        if media.is_multipart:
            parts = Multipart.parse(body, media).parts
            yield from (piece for part in parts for piece in (part.head, part.content))
        else:
            yield exact_json.dumps(exact_json.loads(as_text(body)), sort_keys=True).encode()
    except Unreadable:
        yield body
