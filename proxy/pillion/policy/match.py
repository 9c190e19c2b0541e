"""Which calls a capability is for: a URL and methods, and on an MCP server its tools, resources or prompts."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import product
from typing import Annotated, Any, Self

from pydantic import AfterValidator, StrictBool, model_validator

from pillion.core.target import Subject
from pillion.policy.addresses import AddressScope, zone_or_network
from pillion.policy.patterns import Segment, UrlPattern
from pillion.policy.problems import suggestion
from pillion.policy.schema import Model, OneOrMore, from_text, key_error

SUBJECTS = ("tool", "resource", "prompt", "mcp")
SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
_METHODS = SAFE_METHODS | set("POST PUT PATCH DELETE QUERY SEARCH PURGE REPORT PROPFIND PROPPATCH MKCOL".split())
_METHODS |= {"COPY", "MOVE", "LOCK", "UNLOCK"}


def _method(text: str) -> str:
    if text.upper() not in _METHODS:
        raise ValueError(f'cannot be "{text}"{suggestion(text, map(str.lower, _METHODS))}')
    return text.upper()


def glob(text: str) -> Segment:
    """Compiles a name in which * stands for any run of characters."""
    return Segment(tuple(re.split(r"(\*)\**", text)))


def tie(some: Iterable[Segment], others: Iterable[Segment]) -> bool:
    """Reports whether two lists of globs can fit one name equally well."""
    return any(one.rank is other.rank and one.overlaps(other) for one, other in product(some, others))


Pattern = Annotated[UrlPattern, from_text(UrlPattern.parse)]
Method = Annotated[str, AfterValidator(_method)]
Methods = OneOrMore[Method]
Globs = OneOrMore[Annotated[Segment, from_text(glob)]]
Addresses = OneOrMore[Annotated[str, AfterValidator(zone_or_network)]]


class Match(Model):
    url: Pattern
    method: Methods = ()
    tool: Globs = ()
    resource: Globs = ()
    prompt: Globs = ()
    mcp: Globs = ()  # other methods, in either direction
    grpc: Globs = ()
    addresses: Addresses = ()
    encoded_slash: StrictBool = False

    @model_validator(mode="before")
    @classmethod
    def _grpc_takes_any_path(cls, written: Any) -> Any:
        if not (isinstance(written, dict) and "grpc" in written and isinstance(url := written.get("url"), str)):
            return written
        if not (parts := re.fullmatch(r"(\w+://[^/]+)(?:/|/\*\*)?", url.strip())):
            raise key_error("url", "names gRPC methods, so its url must be only a scheme, a host and a port")
        if not written.keys().isdisjoint(("method", *SUBJECTS)):
            raise key_error("grpc", "names gRPC methods; leave out method, and what is for MCP")
        return written | {"url": f"{parts[1]}/*/*", "method": "POST"}

    @model_validator(mode="after")
    def _mcp_is_posted(self) -> Self:
        if self.is_mcp and not self.takes("POST"):
            raise ValueError("names MCP messages, which are always POSTed; leave out method")
        return self

    @cached_property
    def is_mcp(self) -> bool:
        return any(getattr(self, kind) for kind in SUBJECTS)

    @cached_property
    def specificity(self) -> tuple[object, ...]:
        return self.url.specificity, bool(self.method), not self.url.is_websocket

    @cached_property
    def reach(self) -> AddressScope:
        return AddressScope.of(self.url.host, self.addresses)

    def takes(self, method: str) -> bool:
        return not self.method or method in self.method

    def rank_for(self, subject: Subject) -> int:
        """Returns how specifically the entry names a subject, or 0 if it does not."""
        kind, name = subject
        return max((each.rank for each in getattr(self, kind) if each.values(name) is not None), default=0)

    def shares_a_method(self, other: "Match") -> bool:
        return not self.method or any(map(other.takes, self.method))

    def ties_on_a_subject(self, other: "Match") -> bool:
        names_one = self.is_mcp or other.is_mcp or self.grpc or other.grpc
        return not names_one or any(tie(getattr(self, kind), getattr(other, kind)) for kind in (*SUBJECTS, "grpc"))

    def __str__(self) -> str:
        if self.grpc:
            return (
                f"gRPC {', '.join(''.join(each.pieces) for each in self.grpc)} at {self.url.text.removesuffix('/*/*')}"
            )
        named = [f"{kind} {''.join(each.pieces)}" for kind in SUBJECTS for each in getattr(self, kind)]
        return (
            f"{', '.join(named)} at {self.url.text}"
            if named
            else f"{'|'.join(self.method) or 'any method'} {self.url.text}"
        )
