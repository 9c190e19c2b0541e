"""A request that Pillion is to sign for AWS, and refusals in the forms that AWS's SDKs read."""

import html
import re
from typing import Self
from urllib.parse import unquote

from pillion.core.operation import Operation
from pillion.masking.masker import Masker
from pillion.protocols.http.request import HttpRequest
from pillion.wire.codings import accepting_only_readable
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, MediaType, edited
from pillion.wire.values import frozen, replace

UNSIGNED_STREAM = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
_AGENTS_OWN = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-region-set")
_PRESIGNED = re.compile(r"x-amz-(?:algorithm|credential|date|expires|signedheaders|signature|security-token)")
_SCOPE = re.compile(r"AWS4-\S+ Credential=[^,]*/([\w-]+)/aws4_request")


@frozen
class AwsRequest(HttpRequest):
    """It has lost the agent's own signature, which changes with each try, and would hide a retry."""

    @classmethod
    def of(cls, request: Operation, *, may_copy: bool) -> Self:
        if type(request) not in (HttpRequest, cls):
            raise Unreadable("only a plain HTTP request can be signed")
        assert isinstance(request, HttpRequest)
        pairs = {pair: unquote(pair.partition("=")[0]).lower() for pair in (request.url.query or "").split("&")}
        names = *pairs.values(), *map(str.lower, request.headers)
        if not may_copy and any(
            name.replace("_", "-") in ("x-amz-copy-source", "x-amz-rename-source") for name in names
        ):
            raise Unreadable("a copy can read any object that the sidecar may; its rule needs aws: {copy: true}")
        query = "&".join(pair for pair, name in pairs.items() if not _PRESIGNED.fullmatch(name))
        headers = edited(request.headers, drop=_AGENTS_OWN)
        codings = ",".join(headers.getall("content-encoding", ()))
        if headers.get("x-amz-content-sha256", "").startswith("STREAMING-") and "aws-chunked" not in codings:
            headers["content-encoding"] = f"{codings},aws-chunked".lstrip(",")
        return replace(cls(**vars(request)), headers=headers, url=replace(request.url, query=query or None))

    @property
    def needs_whole_body(self) -> bool:
        """A body streams through if its signature needs no more than the hash that the agent gave."""
        given = self.headers.get("x-amz-content-sha256", "")
        return super().needs_whole_body or not re.fullmatch(f"[0-9a-f]{{64}}|UNSIGNED-PAYLOAD|{UNSIGNED_STREAM}", given)

    def for_result_mask(self, masker: Masker) -> Self:
        """Keeps `Range`: an SDK would take a whole object for the part that it asked for."""
        return self.with_headers(accepting_only_readable(self.headers))


def aws_error(asked: Headers, code: str, detail: str, call_id: str) -> tuple[str, str] | None:
    """Returns a media type and a body, for a client that reads errors only as XML."""
    if not (scope := _SCOPE.match(asked.get("authorization", ""))) or not (
        scope[1] == "s3" or MediaType.of(asked).is_form
    ):
        return None
    error = (
        f"<Error><Code>{code}</Code><Message>{html.escape(detail)}</Message><RequestId>{call_id}</RequestId></Error>"
    )
    around = {"s3": "{}", "ec2": "<Response><Errors>{}</Errors></Response>"}.get(
        scope[1], "<ErrorResponse>{}</ErrorResponse>"
    )
    return "application/xml", around.format(error)
