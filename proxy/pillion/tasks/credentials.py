"""Tells apart the upstream credentials with which one agent makes the same write."""

import base64
import json
import re
from contextlib import suppress
from typing import NamedTuple

from pillion.storage.keys import DataKey
from pillion.tasks.task import subject_digest
from pillion.wire.headers import Headers, bearer_token

_CREDENTIAL = re.compile(r"authorization|cookie|.*(?:api[-_]?key|token|secret|[-_]auth|[-_]user(?:[-_]?id)?)")


class UpstreamCredential(NamedTuple):
    digests: list[str]  # one under each data key
    holder: str  # a digest of the issuer and subject, if it is a JWT

    @classmethod
    def of(cls, headers: Headers, key: DataKey) -> "UpstreamCredential":
        holder = _holder(bearer_token(headers.get("authorization", "")) or "")
        return cls(key.digests(credential_lines(headers)), holder)


def credential_lines(headers: Headers) -> bytes:
    lines = (f"{name.lower()}:{value}" for name, value in headers.items() if _CREDENTIAL.fullmatch(name.lower()))
    return "\n".join(sorted(lines)).encode(errors="surrogateescape")


def _holder(token: str) -> str:
    """Returns the identity that a credential stands for.

    The claims are not verified, so they only ever decide whether to send, and never who gets a response.
    """
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return subject_digest(json.dumps([claims["sub"], claims.get("iss")]))
    return ""
