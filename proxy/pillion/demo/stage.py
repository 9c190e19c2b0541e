"""Sets up the demo: the shop behind TLS in this process, and `pillion run` in another."""

import asyncio
import os
import secrets
import socket
import ssl
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import httpx
import yaml

from pillion.demo.shop import Shop
from pillion.listeners.certificates import Authority
from pillion.policy.listen import Listen
from pillion.runtime.environment import agent_environment
from pillion.runtime.servers import serving
from pillion.storage.files import StoreError

_HOST = "127.0.0.1"


@dataclass(frozen=True)
class DemoSetup:
    config: Path
    rules: Path
    shop: Shop
    shop_url: str
    environment: dict[str, str]  # the agent's
    operator_token: str
    agent: httpx.AsyncClient
    stranger: httpx.AsyncClient
    operator: httpx.AsyncClient


@asynccontextmanager
async def staged(folder: Path, *, usual_ports: bool) -> AsyncIterator[DemoSetup]:
    tokens = {name: secrets.token_urlsafe(18) for name in ("SUPPORT_BOT_TOKEN", "SHIFT_LEAD_TOKEN", "SHOP_KEY")}
    listen, admin = (Listen(_HOST, _free_port(port if usual_ports else 0)) for port in (8118, 8119))
    shop, shop_ca, shop_socket = (
        Shop(tokens["SHOP_KEY"]),
        Authority.new("Sample shop"),
        socket.create_server((_HOST, 0)),
    )
    shop_url = f"https://{_HOST}:{shop_socket.getsockname()[1]}"

    config, rules, bundle = folder / "sidecar.yaml", folder / "rules" / "shop.yaml", folder / "ca-bundle.pem"
    rules.parent.mkdir()
    rules.write_text((files("pillion.demo") / "rules.yaml").read_text().replace("https://shop.example", shop_url))
    (folder / "shop-ca.pem").write_bytes(shop_ca.pem)
    settings = {"listen": str(listen), "admin": {"listen": str(admin)}, "tls": {"upstream_ca": "shop-ca.pem"}}
    config.write_text(yaml.safe_dump({"version": 1, **settings}))
    environment = agent_environment(listen, bundle, "support-bot", tokens["SUPPORT_BOT_TOKEN"])

    async with AsyncExitStack() as stack:
        start = stack.enter_async_context
        await start(serving(shop.app, shop_socket, drain=1, tls=shop_ca.context_for(_HOST)))
        await start(_sidecar(config, tokens))
        trust, token = ssl.create_default_context(cafile=bundle), tokens["SHIFT_LEAD_TOKEN"]
        agent, stranger = [
            await start(httpx.AsyncClient(base_url=url, proxy=proxy, verify=trust, trust_env=False))
            for url, proxy in ((shop_url, environment["HTTP_PROXY"]), (f"http://{_HOST}:1", f"http://{listen}"))
        ]
        bearer = {"authorization": f"Bearer {token}"}
        operator = await start(httpx.AsyncClient(base_url=f"http://{admin}", headers=bearer, trust_env=False))
        yield DemoSetup(config, rules, shop, shop_url, environment, token, agent, stranger, operator)


def _free_port(wanted: int) -> int:
    try:
        with socket.create_server((_HOST, wanted)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        return _free_port(0)


@asynccontextmanager
async def _sidecar(config: Path, tokens: dict[str, str]) -> AsyncIterator[None]:
    command = sys.executable, "-m", "pillion", "run", "-c", str(config)
    process = await asyncio.create_subprocess_exec(*command, env=os.environ | tokens, stderr=asyncio.subprocess.PIPE)
    assert process.stderr
    said = b""
    while b'"message": "ready"' not in said:
        if not (line := await process.stderr.readline()):
            raise StoreError(f"the demo's sidecar did not start: {said.decode()}")
        said += line
    ending = asyncio.create_task(process.communicate())
    try:
        yield
    finally:
        if process.returncode is None:
            process.terminate()
        await ending
