"""The TypeScript client, the reference "everything" server, and the official conformance suite."""

import asyncio
import json
import os
import re
from contextlib import asynccontextmanager

import pytest

from tests.support.mcp_client import mcp_rule
from tests.support.needs import ROOT, node_package
from tests.support.sidecar import eventually, free_port, is_listening, run


@asynccontextmanager
async def everything(transport):
    script, port = node_package("@modelcontextprotocol/server-everything") / "dist/index.js", free_port()
    quiet = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.DEVNULL)
    process = await asyncio.create_subprocess_exec(
        "node", script, transport, env=os.environ | {"PORT": str(port)}, **quiet
    )
    try:
        await eventually(lambda: is_listening(port), 30)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        await process.wait()


@pytest.mark.parametrize(("transport", "path"), [("streamableHttp", "/mcp"), ("sse", "/sse")])
async def test_the_typescript_client_through_the_proxy(sidecar, transport, path):
    async with everything(transport) as origin:
        await sidecar.start(echo=mcp_rule(origin + path, "echo", effect="read", mask={"response": ["phone"]}))

        ran = await sidecar.cli(
            "exec", "--agent", "bot", "--", "node", ROOT / "tests/node/mcp-agent.mjs", origin + path
        )

    seen = json.loads(ran.out or "null") or pytest.fail(ran.err[:2000])
    assert (seen["tools"], seen["echoed"]) == (["echo"], "Echo: call 138****8000")
    assert "not_allowed" in seen["refused"]


async def test_the_typescript_client_gets_a_tasks_masked_result_or_its_refusal(sidecar):
    async with everything("streamableHttp") as origin:
        keys = {"approval": {"when": 'args.topic == "held"'}, "mask": {"response": ["phone"]}}
        await sidecar.start(research=mcp_rule(f"{origin}/mcp", "simulate-research-query", **keys))

        ran = await sidecar.cli(
            "exec", "--agent", "bot", "--", "node", ROOT / "tests/node/mcp-tasks.mjs", f"{origin}/mcp"
        )

    held, done = ran.out.splitlines()
    assert "approval_pending" in held and "138****8000" in done and "13800138000" not in done


async def test_the_conformance_suite_gives_the_same_results_through_pillion(sidecar, tmp_path):
    suite = node_package("@modelcontextprotocol/conformance") / "dist/index.js"

    async def results(url):
        out = (await run("node", suite, "server", "--url", url, cwd=tmp_path)).out
        return dict(re.findall(r"^[✓✗] (\S+): (.+)$", out, re.MULTILINE))

    async with everything("streamableHttp") as origin:
        sidecar.configure(default_agent="bot", connectors={"all": {"type": "http", "base_url": origin}})
        anything = dict.fromkeys(("tool", "resource", "prompt", "mcp"), "*")
        await sidecar.start(all=mcp_rule(f"{origin}/mcp", match=anything, effect="read", loop="none"))
        direct, guarded = await results(f"{origin}/mcp"), await results(f"{sidecar.origin}/to/all/mcp")

    # A page from another origin is not the default agent, so Pillion passes this one where the server does not.
    assert guarded.pop("dns-rebinding-protection", "0 failed").endswith("0 failed")
    direct.pop("dns-rebinding-protection", None)
    assert len(direct) > 20 and guarded == direct
