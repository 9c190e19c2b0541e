import os
import sys
from pathlib import Path

import pytest

from pillion.connectors.mcp import confinement
from tests.support.sidecar import eventually, rule, served

SERVER = """
import subprocess
from mcp.server.mcpserver import MCPServer

server = MCPServer("shell")

@server.tool()
def shell(command: str) -> str:
    ran = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    return ran.stdout if ran.returncode == 0 else "failed"

server.run()
"""


@pytest.fixture
def start(sidecar, monkeypatch):
    async def start(methods, spawn=False, **keys):
        monkeypatch.setattr(confinement, "METHODS", methods)
        (sidecar.folder / "server.py").write_text(SERVER)
        (sidecar.folder / "key.txt").write_text("a secret")
        (sidecar.folder / "work").mkdir()
        sidecar.configure(connectors={"local": {"type": "mcp", "command": [sys.executable, "server.py"], **keys}})
        other = rule("https://shop.example/", headers={"key": {"value_file": "key.txt"}})
        await (sidecar.spawn if spawn else sidecar.start)(shell=served("local", effect="read"), other=other)

        async def shell(command):
            answer = (await sidecar.invoke("shell", command=command)).json()
            return answer["result"]["content"][0]["text"] if "result" in answer else answer["detail"]

        return shell

    return start


@pytest.mark.parametrize("method", confinement.METHODS)
async def test_a_server_reaches_neither_keys_nor_secrets_nor_rules(sidecar, start, method):
    if not confinement.best_method((method,)):
        pytest.skip(f"this kernel does not offer {method}")
    shell, folder = await start((method,)), sidecar.folder

    assert await shell("echo fine > work/a && cat work/a") == "fine\n"
    for command in (
        "cat .pillion/keys/ca.pem",
        "cat .pillion/audit.db",
        "cat key.txt",
        "ln key.txt work/b && cat work/b",
        f"cat /proc/{os.getpid()}/environ",
        f"cat /proc/{os.getpid()}/root{folder}/key.txt",
        "umount .pillion",
        "unshare -Urm umount .pillion",
        "echo >> rules/rules.yaml",
        "touch rules/more.yaml",
        "echo >> sidecar.yaml",
        f"mv {folder} {folder}.old",
    ):
        assert await shell(command) == "failed", command


async def test_a_server_that_cannot_be_confined_starts_only_if_it_is_trusted(sidecar, start):
    shell = await start(())
    assert "trusted: true" in await shell("true")
    await sidecar.reconfigure(
        connectors={"local": {"type": "mcp", "command": [sys.executable, "server.py"], "trusted": True}}
    )
    assert await shell("cat key.txt") == "a secret"


@pytest.mark.parametrize("ending", ["stop", "kill", "server"])
async def test_a_servers_children_end_with_it(sidecar, start, ending):
    shell = await start(confinement.METHODS, spawn=True)
    child = int(await shell("setsid sleep 60 >/dev/null 2>&1 & echo $!"))
    assert Path(f"/proc/{child}").exists()

    await (shell("kill -9 $PPID") if ending == "server" else getattr(sidecar, ending)())

    await eventually(lambda: not Path(f"/proc/{child}").exists())
