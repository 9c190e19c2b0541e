"""Sends a push, and beforehand reads from its server what is needed to show the push to a person."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

from pillion.core.errors import unreadable_as
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.protocols.git.lines import FLUSH, PushHead, Reader, line
from pillion.protocols.git.objects import FileChange, GitObject, TreeDiff, commit_in, unpack
from pillion.protocols.git.push import EXPANSION, GitPush, ancestry, kind_of, line_digests, objects_of
from pillion.protocols.http.request import HttpRequest
from pillion.wire.errors import Unreadable
from pillion.wire.headers import USER_AGENT, Headers
from pillion.wire.stream import read_whole
from pillion.wire.values import replace

Send = Callable[[HttpRequest], Awaitable[Result]]
_MAX_LISTED, _MAX_BASES = 2000, 20


async def send_push(push: GitPush, send: Send, limit: int) -> Result:
    reply = await send(push.as_request())
    with unreadable_as(Code.UPSTREAM_FAILED, "The push was sent, and its report cannot be read", sent=True):
        reply = replace(reply, body=(body := await read_whole(reply.body, limit)))
        lines = list(Reader(body).rest()) if reply.status == 200 else []
        if lines and lines[0][:1] in b"\1\2\3":
            lines = list(Reader(b"".join(each[1:] for each in lines if each.startswith(b"\1"))).rest())
    verdicts = {each[:3] for each in lines}
    return replace(reply, is_declined=b"ng " in verdicts and b"ok " not in verdicts, is_tool_error=b"ng " in verdicts)


class PushReader:
    def __init__(self, request: HttpRequest, head: PushHead, send: Send, limit: int) -> None:
        assert isinstance(request.body, bytes)
        self._request, self._body, self._head, self._send, self._limit = request, request.body, head, send, limit
        self._id_length = len(head.commands[0].old)
        self._objects: dict[str, GitObject] = {}

    async def read(self, *, for_a_person: bool, for_a_mask: bool) -> GitPush:
        head, request = self._head, self._request
        pushed = await asyncio.to_thread(objects_of, head, self._body, self._limit)
        kinds = await asyncio.to_thread(lambda: [kind_of(each, pushed) for each in head.commands])
        histories = {each: ancestry(pushed, each.new) for each in head.commands[:_MAX_BASES] if each.new.strip("0")}
        # What a ref is compared with: what it was, or for a new one the commit that it starts from.
        bases = {
            each: each.old if each.old.strip("0") else next((name for name, it in history.items() if not it), None)
            for each, history in histories.items()
        }
        self._objects |= pushed
        if for_a_person or for_a_mask:
            await self._fetch(
                filter(None, [*bases.values(), *(next(iter(each)) for each in histories.values())]), commits=True
            )
        pairs = [(base, next(iter(histories[each]))) for each, base in bases.items()]
        changes, is_complete = await asyncio.to_thread(self._changes, pairs)
        earlier = [each.old for each in changes if each.old and each.new] if for_a_mask else []
        await self._fetch(earlier)
        known = await asyncio.to_thread(self._lines_in, earlier)
        commits = {name: it for history in histories.values() for name, it in history.items() if it}
        files = sorted(
            {f"{each.path} ({'added' if not each.old else 'changed' if each.new else 'deleted'})" for each in changes}
        )
        values: dict[str, Any] = {
            "refs": [each.ref for each in head.commands],
            "updates": [
                {"ref": each.ref, "kind": kind, "old": each.old, "new": each.new}
                for each, kind in zip(head.commands, kinds, strict=True)
            ],
            "commits": [f"{name[:12]} {_subject(it.message)} ({it.author[:100]})" for name, it in commits.items()][
                :_MAX_LISTED
            ],
            "files": files[:_MAX_LISTED],
            "options": head.options,
            "lists_everything": is_complete
            and max(len(commits), len(files)) <= _MAX_LISTED
            and len(head.commands) <= _MAX_BASES,
        }
        push = GitPush.of(request.url, request.headers, self._body, values, known)
        return replace(push, is_missing_upstream=await self._is_missing())

    def _changes(self, pairs: list[tuple[str | None, str]]) -> tuple[list[FileChange], bool]:
        diff, changes = TreeDiff(self._objects, self._id_length), list[FileChange]()
        for base, tip in pairs:
            old, new = commit_in(self._objects, base or ""), commit_in(self._objects, tip)
            diff.is_complete = diff.is_complete and bool(new and (old or not base))
            changes += diff.between((old and old.tree) or None, new.tree) if new else ()
        return changes, diff.is_complete

    def _lines_in(self, blobs: list[str]) -> list[str]:
        found = filter(None, map(self._objects.get, set(blobs)))
        return list({digest for each in found for digest in line_digests(each.data)})

    async def _is_missing(self) -> bool:
        """Reports whether each ref still is what the push expects. Raises if one has moved elsewhere."""
        try:
            listed = await self._ask("info/refs", "service=git-receive-pack")
            entries = (each.partition(b"\0")[0].decode(errors="replace").split() for each in Reader(listed).rest())
            current = {each[1]: each[0] for each in entries if len(each) == 2}
        except (Refusal, Unreadable):
            return False
        for each in self._head.commands:  # a server that ignored the old id would make a forced push of a new ref
            if current.get(each.ref, each.old) not in (each.old, each.new):
                raise Refusal(
                    Code.NOT_ALLOWED, "Nothing was sent: a ref has moved on the server. Fetch, and push again."
                )
        return all(current.get(each.ref, "0" * self._id_length) == each.old for each in self._head.commands)

    async def _fetch(self, names: Iterable[str], *, commits: bool = False) -> None:
        """Fetches objects with version 2 of the protocol. Without them, a push is shown only in part."""
        if not (
            wanted := [f"want {each}" for each in dict.fromkeys(names) if each not in self._objects and each.isalnum()]
        ):
            return
        with suppress(Refusal, Unreadable):
            offered = await self._ask("info/refs", "service=git-upload-pack")
            if commits:
                wanted += ["deepen 1", *["filter blob:none"] * bool(re.search(rb"fetch=[^\n]*\bfilter\b", offered))]
            first = ["command=fetch", *["object-format=sha256"] * (self._id_length == 64)]
            sections = (
                b"".join(line(f"{each}\n".encode()) for each in part)
                for part in (first, [*wanted, "no-progress", "done"])
            )
            answer = await self._ask("git-upload-pack", None, b"0001".join(sections) + FLUSH)
            pack = b"".join(each[1:] for each in Reader(answer).rest() if each.startswith(b"\1"))
            self._objects |= await asyncio.to_thread(unpack, pack, self._id_length, EXPANSION * self._limit)

    async def _ask(self, endpoint: str, query: str | None, body: bytes = b"") -> bytes:
        own, url = self._request.headers, self._request.url
        headers = Headers((name, value) for name, value in own.items() if name.lower() in ("authorization", "cookie"))
        headers.extend({"user-agent": f"git/2 ({USER_AGENT})", "git-protocol": "version=2"})
        headers.extend({"content-type": "application/x-git-upload-pack-request"} if body else {})
        url = replace(url, path=url.path.removesuffix("git-receive-pack") + endpoint, query=query)
        reply = await self._send(HttpRequest(method="POST" if body else "GET", url=url, headers=headers, body=body))
        content = await read_whole(reply.body, self._limit)
        if reply.status != 200:
            raise Unreadable(f"its server answered {reply.status}")
        return content


def _subject(message: str) -> str:
    return message.partition("\n")[0][:200]
