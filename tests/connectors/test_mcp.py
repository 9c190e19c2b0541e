import json
import sys

import pytest
from aiohttp import web

from tests.support import mcp_server
from tests.support.mcp_client import mcp_client, text_of, tool_names
from tests.support.needs import node_package
from tests.support.sidecar import eventually, served

READ = {"effect": "read", "timeout": {"read": "60s"}}


async def test_a_local_server_gets_only_its_own_environment_and_is_restarted(sidecar):
    env = {"COLOUR": "blue", "KEY": {"value_env": "SHOP_KEY"}}
    sidecar.configure(connectors={"crm": {"type": "mcp", "command": [sys.executable, mcp_server.__file__], "env": env}})
    await sidecar.start(surroundings=served("crm", **READ, loop="none"), crash=served("crm", approval="none"))

    async def surroundings():
        return (await sidecar.invoke("surroundings")).json().get("result", {}).get("structuredContent")

    before = await surroundings()
    crashed, again = await sidecar.invoke("crash"), await sidecar.invoke("crash")

    assert before.keys() - {"PATH", "pid", "LC_CTYPE"} == {"COLOUR", "KEY"}
    assert (crashed.json()["code"], again.json()["code"]) == ("upstream_failed", "outcome_unknown")
    assert (await eventually(surroundings, 60))["pid"] != before["pid"]


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_remote_server_is_served_under_the_rules_names(sidecar, transport):
    async with mcp_server.serving(transport) as crm:
        sidecar.configure(connectors={"crm": {"type": "mcp", "url": crm.url, "transport": transport}})
        await sidecar.start(customer=served("crm", tool="get_customer", mask={"response": ["phone"]}, **READ))
        async with mcp_client(sidecar) as client:
            [tool] = (await client.list_tools()).tools
            result = await client.call_tool("customer", {"id": 7})
        await sidecar.stop()

    assert (tool.name, tool.description, tool.input_schema["required"]) == ("customer", "Looks up a customer.", ["id"])
    assert result.structured_content["phone"] == json.loads(text_of(result))["phone"] == "138****8000"


async def test_the_reference_filesystem_server(sidecar, tmp_path):
    (files := tmp_path / "files").mkdir()
    (files / "note.txt").write_text("write to someone@mail.example")
    command = ["node", str(node_package("@modelcontextprotocol/server-filesystem") / "dist/index.js"), str(files)]
    sidecar.configure(connectors={"files": {"type": "mcp", "command": command}})
    await sidecar.start(
        read_text_file=served("files", mask={"response": ["email"]}, **READ), write_file=served("files")
    )

    async with mcp_client(sidecar) as client:
        note = await client.call_tool("read_text_file", {"path": str(files / "note.txt")})
        held = await client.call_tool("write_file", {"path": str(files / "new.txt"), "content": "hello"})
        assert await tool_names(client) == ["read_text_file", "write_file"]

    assert "***@mail.example" in text_of(note) and "someone" not in note.model_dump_json()
    assert not (files / "new.txt").exists()
    await sidecar.operator.post(f"/tasks/{held.meta['pillion/refusal']['task_id']}/approve")
    await eventually((files / "new.txt").exists)


@pytest.mark.parametrize(("status", "first"), [(429, 429), (404, 200), (500, 502)])
async def test_a_write_is_unknown_only_if_the_server_may_have_run_it(sidecar, shop, status, first):
    failures, ran = [status], []

    async def serve(request):
        message = shop.requests[-1].json if request.method == "POST" else {}
        if "id" not in message:
            return web.Response(status=202 if message else 405)
        if message["method"] == "tools/call" and failures:
            return web.Response(status=failures.pop())
        ran.append(message["method"])
        result = {
            "initialize": {
                "protocolVersion": "2025-11-25",
                "capabilities": {},
                "serverInfo": {"name": "s", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": []},
        }.get(message["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], **answer}, headers={"mcp-session-id": "s"})

    shop.on("/mcp", serve)
    sidecar.configure(connectors={"crm": {"type": "mcp", "url": shop.url("/mcp")}})
    await sidecar.start(pay=served("crm", approval="none"))

    assert (await sidecar.invoke("pay")).status_code == first
    again = await sidecar.invoke("pay")

    assert (again.json().get("code"), ran.count("tools/call")) == (
        ("outcome_unknown", 0) if status == 500 else (None, 1)
    )
