"""Which calls a capability is for: a URL and methods, and on an MCP server its tools, resources or prompts."""

import re
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, StrictBool, model_validator

from pillion.core.target import Subject
from pillion.policy.addresses import AddressScope, zone_or_network
from pillion.policy.patterns import Segment, UrlPattern
from pillion.policy.problems import suggestion
from pillion.policy.schema import Model, OneOrMore, from_text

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
    addresses: Addresses = ()
    encoded_slash: StrictBool = False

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
        pairs = ((one, another) for kind in SUBJECTS for one in getattr(self, kind) for another in getattr(other, kind))
        return not (self.is_mcp or other.is_mcp) or any(a.rank is b.rank and a.overlaps(b) for a, b in pairs)

    def __str__(self) -> str:
        named = [f"{kind} {''.join(each.pieces)}" for kind in SUBJECTS for each in getattr(self, kind)]
        return (
            f"{', '.join(named)} at {self.url.text}"
            if named
            else f"{'|'.join(self.method) or 'any method'} {self.url.text}"
        )
