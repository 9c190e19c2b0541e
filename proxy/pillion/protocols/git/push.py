"""A fetch and a push as operations. Guards see a push as JSON: its refs, its commits and its files."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY
from typing import Any, Self

from pillion.core.operation import Effect, RefUpdate
from pillion.core.target import UrlTarget
from pillion.masking.bodies import mask_text
from pillion.masking.formats.plain import mask_plain
from pillion.masking.masker import Masker
from pillion.masking.styles import Blocked
from pillion.protocols.git.lines import Command, PushHead
from pillion.protocols.git.objects import BLOB, COMMIT, TAG, Commit, Objects, commit_in, unpack
from pillion.protocols.http.overrides import refuse_overrides_in_head
from pillion.protocols.http.request import HttpRequest
from pillion.protocols.served import JsonOperation
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, MediaType, edited, for_new_body
from pillion.wire.url import Url
from pillion.wire.values import frozen, replace

PUSH, REPORT = "application/x-git-receive-pack-request", "application/x-git-receive-pack-result"
EXPANSION = 4  # a pack may expand to so many times max_body


@frozen
class GitRead(HttpRequest):
    """A fetch, or the empty request with which git probes before a large push."""

    @property
    def effect(self) -> Effect:
        return Effect.READ


def line_digests(data: bytes) -> Iterator[str]:
    return (hashlib.blake2b(line, digest_size=8).hexdigest() for line in data.splitlines())


def objects_of(head: PushHead, request: bytes, max_body: int) -> Objects:
    pack = request[head.pack_at :]
    return unpack(pack, len(head.commands[0].old), EXPANSION * max_body) if pack else {}


def ancestry(objects: Objects, tip: str) -> dict[str, Commit | None]:
    """Lists a commit and its ancestors in a pack, newest first. Those at the pack's edge have None."""
    while (found := objects.get(tip)) and found.kind == TAG:
        tip = found.data.partition(b"\n")[0].removeprefix(b"object ").decode(errors="replace")
    pending, commits = [tip], dict[str, Commit | None]()
    for name in pending:
        if name not in commits:
            commits[name] = commit = commit_in(objects, name)
            pending += commit.parents if commit else ()
    return commits


def kind_of(command: Command, objects: Objects) -> str:
    if not command.new.strip("0"):
        return "delete"
    if not command.old.strip("0"):
        return "create"
    is_a_branch = not command.ref.startswith("refs/tags/")  # to move a tag at all is to rewrite it
    return "fast-forward" if is_a_branch and command.old in ancestry(objects, command.new) else "force"


@frozen
class GitPush(JsonOperation):
    _: KW_ONLY
    url: Url
    request: bytes  # as git sent it
    known_lines: Sequence[str] = ()  # digests of the lines that the changed files had before
    is_missing_upstream: bool = False

    is_tool_call = False

    @classmethod
    def of(
        cls, url: Url, headers: Headers, request: bytes, values: dict[str, Any], known_lines: Sequence[str] = ()
    ) -> Self:
        headers = edited(
            for_new_body(headers, None), drop=["accept-encoding"], put={"content-type": "application/json"}
        )
        body = exact_json.dumps(values).encode(errors="replace")
        return cls(url=url, headers=headers, request=request, values=values, body=body, known_lines=known_lines)

    @property
    def target(self) -> UrlTarget:
        return UrlTarget("POST", self.url)

    @property
    def effect(self) -> Effect:
        return Effect.WRITE

    @property
    def ref_updates(self) -> list[RefUpdate]:
        return [RefUpdate(each["ref"], each["kind"]) for each in self.values["updates"]]

    @property
    def is_shown_not_done(self) -> bool:
        return self.is_missing_upstream

    @property
    def weight(self) -> int:
        return len(self.request) * 1024

    def refuse_overrides(self) -> None:
        refuse_overrides_in_head("POST", self.url, self.headers)

    def with_values(self, values: dict[str, Any]) -> Self:
        raise Unreadable("a push cannot be changed")

    def fingerprint(self, max_body: int) -> Iterator[bytes]:
        """Leaves out the pack: git builds another each time, and the refs' ids stand for all that is in it."""
        updates = sorted((each["ref"], each["old"], each["new"]) for each in self.values["updates"])
        yield exact_json.dumps(["push", str(self.url), list(map(list, updates)), self.values["options"]]).encode()

    def masked(self, masker: Masker, max_body: int) -> Self:
        """Refuses a push that adds anything that the mask would hide, since a commit cannot be changed on its way."""

        def block(kind: str, _: str) -> str:
            raise Blocked(kind)

        blocking, known = replace(masker, stand_in=block), set(self.known_lines)
        texts = [
            exact_json.dumps({key: self.values.get(key) for key in ("refs", "options", "files")}).encode(
                errors="replace"
            )
        ]
        for kind, data in (
            objects_of(PushHead.parse(self.request), self.request, max_body).values() if self.request else ()
        ):
            if kind == BLOB:  # a key's first line counts as new, or one that replaces another would not be seen
                lines = zip(data.splitlines(), line_digests(data), strict=True) if known else [(data, "")]
                texts.append(b"\n".join(line for line, digest in lines if digest not in known or b"-----BEGIN" in line))
            elif kind in (COMMIT, TAG):
                texts.append(data.partition(b"\n\n")[2])
        for text in (each.decode(errors="replace").replace("\0", "") for each in texts):
            mask_plain(blocking, text)
            with suppress(Unreadable):
                mask_text(blocking, text, MediaType())
        return self

    def as_request(self) -> HttpRequest:
        headers = edited(self.headers, put={"content-type": PUSH})
        return HttpRequest(method="POST", url=self.url, headers=headers, body=self.request)
