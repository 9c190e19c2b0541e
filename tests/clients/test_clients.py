"""Real clients, unchanged, under `pillion exec`."""

import sys

import pytest

from tests.support.needs import node_package, program
from tests.support.sidecar import rule, run

PYTHON = {
    "urllib": "import urllib.request as u; print(u.urlopen(URL).read().decode())",
    "requests": "import requests; print(requests.get(URL).text)",
    "httpx": "import httpx; print(httpx.get(URL).text)",
    "aiohttp": """
import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession(trust_env=True) as session:
        print(await (await session.get(URL)).text())
asyncio.run(main())""",
}
NODE = {
    "axios": "console.log((await require(PACKAGE).get(URL)).data)",
    "undici": """const undici = require(PACKAGE); undici.setGlobalDispatcher(new undici.EnvHttpProxyAgent());
        console.log(await (await fetch(URL)).text())""",
}


def command(client, url):
    if client in PYTHON:
        return sys.executable, "-c", PYTHON[client].replace("URL", repr(url))
    if client in NODE:
        script = NODE[client].replace("URL", repr(url)).replace("PACKAGE", repr(client))
        return "env", f"NODE_PATH={node_package(client).parent}", "node", "-e", f"(async () => {{ {script} }})()"
    return program("curl"), "-sS", url


@pytest.mark.parametrize("client", ["curl", *PYTHON, *NODE])
async def test_a_client_is_guarded_over_http_and_tls(sidecar, shop, bank, client):
    mask = {"response": ["phone"]}
    await sidecar.start(shop=rule(shop.url("/"), mask=mask), bank=rule(bank.url("/"), mask=mask))

    for upstream in shop, bank:
        upstream.answers("/", {"phone": "13800138000"})
        ran = await sidecar.cli("exec", "--agent", "bot", "--", *command(client, upstream.url("/")))
        assert "138****8000" in ran.out, ran.err


async def test_git_clones_and_is_told_why_it_may_not(sidecar, bank, tmp_path):
    git, source = program("git"), tmp_path / "source"
    await run(git, "init", "-q", str(source))
    await run(
        git, "-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "--allow-empty", "-m", "first", cwd=source
    )
    await run(git, "update-server-info", cwd=source)
    for path in filter(lambda path: path.is_file(), (source / ".git").rglob("*")):
        bank.answers(f"/repo/{path.relative_to(source / '.git')}", path.read_bytes(), media="text/plain")
    await sidecar.start(clone=rule(bank.url("/repo/**"), "GET"))

    cloned = await sidecar.cli("exec", "--agent", "bot", "--", git, "clone", bank.url("/repo"), "copy")
    refused = await sidecar.cli("exec", "--agent", "bot", "--", git, "clone", bank.url("/secret"))

    assert cloned.status == 0, cloned.err
    assert "first" in (await run(git, "log", cwd=tmp_path / "copy")).out
    assert "Pillion: not_allowed" in refused.err


async def test_the_openai_sdk_shows_a_refusal_and_does_not_retry_it(sidecar, bank):
    await sidecar.start(chat=rule(bank.url("/v1/chat/completions"), approval="none"))
    bank.drops("/v1/chat/completions")
    script = f"import openai; openai.OpenAI(base_url='{bank.url('/v1')}', api_key='k')"
    script += ".chat.completions.create(model='m', messages=[])"

    ran = await sidecar.cli("exec", "--agent", "bot", "--", sys.executable, "-c", script)

    assert "The write may have happened" in ran.err
    assert len(sidecar.records()) == len(bank.requests) == 1
