"""Signs requests with SigV4 and the sidecar's own AWS credentials. botocore finds and refreshes those, and signs."""

import asyncio
import base64
import hashlib
import re
import time
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session

from pillion.connectors.credentials import scrubbed_result
from pillion.core.errors import unreadable_as
from pillion.core.offload import offload_if_large
from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result, retry_advice
from pillion.masking.scrubbing import Scrubber
from pillion.policy.proxied import Aws
from pillion.protocols.http.request import HttpRequest
from pillion.wire.codings import decoded
from pillion.wire.headers import Headers, edited
from pillion.wire.values import replace

_LOOK_AGAIN_AFTER = 60  # for keys that do not expire, in a file that may be rewritten
_TRAILER = re.compile(rb"\n(x-amz-checksum-\w+):([\w+/=]+)\r?\n")
_CHECKSUMS: dict[str, Callable[[bytes], bytes]] = {
    "x-amz-checksum-crc32": lambda body: zlib.crc32(body).to_bytes(4),
    "x-amz-checksum-sha1": lambda body: hashlib.sha1(body).digest(),
    "x-amz-checksum-sha256": lambda body: hashlib.sha256(body).digest(),
}


class AwsSigner:
    def __init__(self) -> None:
        self._credentials: Any = None
        self._found_at = 0.0
        self._looking: asyncio.Future[Any] | None = None

    async def send(
        self,
        request: HttpRequest,
        rule: Aws,
        send: Callable[[HttpRequest], Awaitable[Result]],
        effect: Effect,
        limit: int,
    ) -> Result:
        keys = await self._keys()
        with unreadable_as(Code.BAD_REQUEST, "Nothing was sent: this request cannot be signed"):
            request, headers = await offload_if_large(request.weight // 16, lambda: _signed(request, rule, keys, limit))
        reply = await send(request.with_headers(edited(request.headers, put=headers)))
        if rule.service.startswith("s3") and reply.status < 300:  # an object must arrive as stored, compressed or not
            is_mislabelled = reply.headers.get("content-encoding") == "aws-chunked"  # some servers keep the upload's
            return replace(reply, headers=edited(reply.headers, drop=["content-encoding"] * is_mislabelled))
        # AWS quotes the request in an error about its signature, and a signature can be used again for minutes.
        scrubber = Scrubber(filter(None, (keys.token, keys.secret_key, headers["Authorization"].rpartition("=")[2])))
        return await scrubbed_result(reply, scrubber, limit, retry_advice(effect, reply.status))

    async def _keys(self) -> Any:
        if self._is_current() and not getattr(self._credentials, "refresh_needed", bool)():
            return self._credentials.get_frozen_credentials()
        if not self._looking or self._looking.done():
            self._looking = asyncio.ensure_future(asyncio.to_thread(self._look))
        if not (keys := await asyncio.shield(self._looking)):
            raise Refusal(Code.UPSTREAM_FAILED, "Nothing was sent: Pillion has no AWS credentials.", retryable=True)
        return keys

    def _is_current(self) -> bool:
        expires = hasattr(self._credentials, "refresh_needed")
        return bool(self._credentials and (expires or time.monotonic() - self._found_at < _LOOK_AGAIN_AFTER))

    def _look(self) -> Any:
        with suppress(BotoCoreError, ClientError, OSError, RuntimeError):
            if not self._is_current():
                self._credentials, self._found_at = Session().get_credentials(), time.monotonic()
            return self._credentials and self._credentials.get_frozen_credentials()
        return None


def _signed(request: HttpRequest, rule: Aws, keys: Any, limit: int) -> tuple[HttpRequest, dict[str, str]]:
    """Returns the request as it is to be sent, and the headers that sign it."""
    is_s3, url = rule.service.startswith("s3"), request.url
    if isinstance(request.body, bytes):
        request = _with_a_plain_body(request, request.body, limit)
    body_hash = (
        hashlib.sha256(request.body).hexdigest()
        if isinstance(request.body, bytes)
        else request.headers["x-amz-content-sha256"]
    )
    pairs = (pair.replace("+", " ").split("=", 1) for pair in (url.query or "").split("&") if pair)
    query = "&".join("=".join(map(_encoded, pair)) for pair in pairs)
    url = replace(url, path="/".join(map(_encoded, url.path.split("/"))) if is_s3 else url.path, query=query or None)
    names = {
        name.lower() for name in request.headers if name.lower().startswith(("x-amz-", "content-type", "content-md5"))
    }
    given = {name: ",".join(request.headers.getall(name)) for name in names - {"x-amz-content-sha256"}}
    given |= {"X-Amz-Content-SHA256": body_hash} if is_s3 or "x-amz-content-sha256" in names else {}
    signer = (S3SigV4Auth if is_s3 else SigV4Auth)(keys, rule.service, rule.region)
    signer.payload = lambda _: body_hash
    signer.add_auth(signed := AWSRequest(request.method, str(url), given))
    return replace(request, url=url), dict(signed.headers.items())


def _encoded(text: str) -> str:
    return quote(unquote_to_bytes(text), safe="")


def _with_a_plain_body(request: HttpRequest, body: bytes, limit: int) -> HttpRequest:
    """Takes an upload out of its chunks, and gives it the checksum that it promises: a mask drops the agent's."""
    headers = edited(
        request.headers, drop=("x-amz-trailer", "x-amz-decoded-content-length", "x-amz-sdk-checksum-algorithm")
    )
    codings = [each.strip() for each in ",".join(headers.popall("content-encoding", ())).split(",") if each.strip()]
    if "aws-chunked" in codings:
        codings.remove("aws-chunked")
        headers.update(
            {name.decode(): value.decode() for name, value in _TRAILER.findall(body[-512:].rpartition(b"\n0")[2])}
        )
        body = decoded(Headers({"content-encoding": "aws-chunked"}), body, limit)
    if codings:
        headers["content-encoding"] = ",".join(codings)
    if algorithm := request.headers.get("x-amz-sdk-checksum-algorithm"):
        if (name := f"x-amz-checksum-{algorithm.lower()}") not in headers and name in _CHECKSUMS:
            headers[name] = base64.b64encode(_CHECKSUMS[name](body)).decode()
        if name in headers:
            headers["x-amz-sdk-checksum-algorithm"] = algorithm
    return replace(request, headers=headers, body=body)
