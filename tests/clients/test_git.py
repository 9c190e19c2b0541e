"""git itself, through the proxy, against git's own http-backend."""

import asyncio
import json
import os
import shutil
import subprocess
import zlib
from contextlib import suppress

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from pillion.policy.listen import Listen
from pillion.protocols.git.objects import COMMIT, GitObject, commit_in, unpack
from pillion.runtime.environment import agent_environment
from pillion.wire.errors import Unreadable
from tests.support.sidecar import TOKENS, code_of, eventually, rule, run

SECRET = "ghp_" + "Zx9Qm2Lk8Jv4Tn6Rb1Wc3Yd5Hf7Gs0Pa2Ue4"
PLAIN = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_TERMINAL_PROMPT": "0"}
PLAIN |= {
    f"GIT_{who}_{key}": value
    for who in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "Ann"), ("EMAIL", "ann@corp.example"))
}
AGENTS = {"push": ["refs/heads/agent/*"]}


class Clone:
    def __init__(self, sidecar, upstream, root):
        self.sidecar, self.upstream, self.root, self.folder = sidecar, upstream, root, root / "clone"

    async def git(self, *arguments, cwd=None):
        proxy = agent_environment(
            Listen("127.0.0.1", self.sidecar.port), self.sidecar.folder / "ca-bundle.pem", "bot", TOKENS["bot"]
        )
        return await run("git", *arguments, cwd=cwd or self.folder, env=PLAIN | proxy)

    async def commit(self, message="work", **files):
        for name, content in files.items():
            path = self.folder / name
            path.unlink() if content is None else path.write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        await self.git("add", "-A")
        await self.git("commit", "-m", message)

    async def push(self, refspec="HEAD:refs/heads/agent/a"):
        return await self.git("push", "origin", refspec)

    async def on_the_server(self, *arguments):
        return (await self.git(*arguments, cwd=self.root / "site.git")).out.strip()

    async def has_arrived(self):
        return await self.on_the_server("rev-parse", "agent/a") == (await self.git("rev-parse", "HEAD")).out.strip()


@pytest.fixture
def start(sidecar, bank, tmp_path_factory):
    root = tmp_path_factory.mktemp("git")

    async def backend(request):
        cgi = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in request.headers.items()}
        cgi |= {
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ann",
            "PATH": os.environ["PATH"],
        }
        cgi |= {
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.query_string,
            "CONTENT_TYPE": request.content_type,
        }
        ran = await asyncio.to_thread(
            subprocess.run, ["git", "http-backend"], input=bank.requests[-1].body, env=cgi, capture_output=True
        )
        head, _, body = ran.stdout.partition(b"\r\n\r\n")
        return web.Response(body=body, headers=dict(line.split(": ", 1) for line in head.decode().splitlines()))

    async def start(version="HTTP/2", object_format="sha1", **keys):
        for endpoint in "info/refs", "git-upload-pack", "git-receive-pack":
            bank.on(f"/site.git/{endpoint}", backend)
        await sidecar.start(site=rule(bank.url("/site.git/**"), **keys))
        clone = Clone(sidecar, bank, root)
        await clone.git("init", "-b", "main", f"--object-format={object_format}", "clone", cwd=root)
        await clone.commit(old=f"token: {SECRET}\n" + "line\n" * 500, gone="gone")
        await clone.git("clone", "--bare", "clone", "site.git", cwd=root)
        shutil.rmtree(clone.folder)
        cloned = await clone.git("clone", "-c", f"http.version={version}", bank.url("/site.git"), "clone", cwd=root)
        assert not cloned.status, cloned.err
        return clone

    return start


@pytest.mark.parametrize(("version", "object_format"), [("HTTP/1.1", "sha1"), ("HTTP/2", "sha256")])
async def test_a_large_push_is_held_once_shown_and_done_after_approval(sidecar, start, version, object_format):
    clone = await start(version, object_format, git=AGENTS)
    await clone.commit("Add a photo", photo=os.urandom(3_000_000), gone=None, old="changed")

    first, second = await clone.push(), await clone.push()

    [task] = (await sidecar.operator.get("/tasks")).json()["tasks"]
    for each in first, second:
        assert (
            each.status
            and task["task_id"] in each.err
            and "waits for an operator" in each.err
            and "up-to-date" not in each.err
        )
    shown = json.loads((await sidecar.operator.get(f"/tasks/{task['task_id']}")).json()["request"]["body"])
    assert (shown["refs"], shown["commits"][0][13:], shown["lists_everything"]) == (
        ["refs/heads/agent/a"],
        "Add a photo (Ann)",
        True,
    )
    assert shown["files"] == ["gone (deleted)", "old (changed)", "photo (added)"]
    await sidecar.stop()
    await sidecar.start()
    await sidecar.approve_all()
    await eventually(clone.has_arrived)
    assert not (await clone.push()).status
    assert "0 changed" in (await sidecar.cli("replay", "--rules", "rules")).out


@pytest.mark.parametrize("allows", [False, True])
async def test_other_refs_deleting_and_rewriting_are_refused_unless_allowed(start, allows):
    clone = await start(
        git={"push": ["refs/heads/*"], "force": True, "delete": True} if allows else AGENTS, approval="none"
    )
    for text in "one", "two":
        await clone.commit(new=text)
        assert not (await clone.push()).status and await clone.has_arrived()
    await clone.git("commit", "--amend", "-m", "other")

    for refspec, why in (
        ("HEAD:main", "may not be pushed"),
        ("+HEAD:agent/a", "fast-forward"),
        (":agent/a", "may not be deleted"),
    ):
        pushed = await clone.push(refspec)
        assert (bool(pushed.status), why in pushed.err) == (not allows, not allows), pushed.err


async def test_the_same_push_is_sent_again_once_the_server_has_lost_it(start):
    clone = await start(git=AGENTS, approval="none")
    await clone.commit(new="one")
    for _ in range(2):
        assert not (await clone.push()).status and await clone.has_arrived()
        await clone.on_the_server("branch", "-D", "agent/a")


async def test_a_push_that_adds_a_secret_is_refused_even_if_a_later_commit_removes_it(start):
    clone = await start(git=AGENTS, approval="none", mask={"request": "secret"})
    await clone.commit(old=(clone.folder / "old").read_text() + "more\n", photo=os.urandom(50_000))
    assert not (await clone.push()).status  # the secret in `old` was there before
    other = SECRET[:-4] + "9Kq1"

    for message, text in ("work", (clone.folder / "old").read_text() + f"key = {other}\n"), (f"use {other}", "fine"):
        await clone.commit(message, old=text)
        await clone.commit(old="clean")
        pushed = await clone.push()
        assert pushed.status and "data_blocked" in pushed.err and other not in pushed.err
        await clone.git("reset", "--hard", "HEAD~2")
    assert await clone.has_arrived() and other.encode() not in clone.sidecar.stored_bytes()


async def test_a_push_that_is_too_large_or_that_the_server_declines_fails_with_its_reason(sidecar, start):
    sidecar.configure(max_body="1MB")
    clone = await start("HTTP/1.1", git=AGENTS, approval="none")
    (hook := clone.root / "site.git/hooks/pre-receive").write_text("#!/bin/sh\necho frozen; exit 1")
    hook.chmod(0o755)
    await clone.commit(new="one")
    assert "frozen" in (await clone.push()).err
    hook.unlink()
    assert not (await clone.push()).status and await clone.has_arrived()

    await clone.commit(photo=os.urandom(3_000_000))
    pushed = await clone.push()
    assert pushed.status and "too_large" in pushed.err


async def test_a_rule_for_fetching_passes_no_write(sidecar, start):
    clone = await start(git=True)
    await clone.commit(new="one")
    assert "allows no ref" in (await clone.push()).err
    for method, path in ("PUT", "refs/heads/main"), ("POST", "git-receive-pack/"), ("POST", "git-receive-pack"):
        assert (
            code_of(await sidecar.agent.request(method, clone.upstream.url(f"/site.git/{path}"), json={"updates": []}))
            == "not_allowed"
        )


def test_a_parent_that_git_would_not_read_proves_no_fast_forward():
    commit = GitObject(COMMIT, b"tree aa\nauthor A <a> 0 +0000\nparent bb\n\nparent cc\n")
    assert commit_in({"x": commit}, "x").parents == []


def test_a_pack_cannot_expand_past_its_limit():
    with pytest.raises(Unreadable):
        unpack(b"PACK\0\0\0\2\0\0\0\1\x31" + zlib.compress(bytes(10**8)), 40, 10**6)


@given(st.lists(st.tuples(st.binary(max_size=22), st.binary(max_size=15)), max_size=4))
def test_any_bytes_are_a_pack_or_unreadable(entries):
    with suppress(Unreadable):
        unpack(
            b"PACK\0\0\0\2" + len(entries).to_bytes(4) + b"".join(head + zlib.compress(data) for head, data in entries),
            40,
            10**6,
        )
