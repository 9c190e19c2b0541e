"""A sidecar in a folder of its own: in this process for speed, or as `pillion run` where the process matters."""

import asyncio
import itertools
import json
import os
import socket
import ssl
import sys
import textwrap
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx
import yaml

from pillion.audit.search import Search, every
from pillion.runtime.sidecar import Start, running

TOKENS = {name: f"token-of-{name}" for name in ("bot", "other", "lead", "clerk", "maker", "checker")}
ENVIRONMENT = {f"{name.upper()}_TOKEN": token for name, token in TOKENS.items()} | {"SHOP_KEY": "shop/key+4711&x"}
PEOPLE = """
version: 1
agents:
  bot: {token_env: BOT_TOKEN, roles: [support], attributes: {region: east}}
  other: {token_env: OTHER_TOKEN, roles: [sales]}
operators:
  lead: {token_env: LEAD_TOKEN, roles: [approver, auditor]}
  clerk: {token_env: CLERK_TOKEN, roles: [auditor]}
"""
# Below the range that the kernel hands out, and apart for each worker, so that a restart finds its port free.
_ports = itertools.count(20000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))


def free_port():
    for port in _ports:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    raise AssertionError


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


async def eventually(condition, within=10):
    """For what another process does in its own time, and tells nobody."""
    async with asyncio.timeout(within):
        while not (result := await condition() if asyncio.iscoroutinefunction(condition) else condition()):
            await asyncio.sleep(0.02)
    return result


def rule(url, method=None, **keys):
    return {"match": {"url": url, **({"method": method} if method else {})}, "roles": ["support"], **keys}


def served(connector, **keys):
    return {"connector": connector, "roles": ["support"], **keys}


def context(conversation=None, user=None, said=None):
    """The headers with which an agent names a call's context."""
    given = {"pillion-conversation": conversation, "pillion-user": user, "pillion-user-request": said and quote(said)}
    return {name: value for name, value in given.items() if value is not None}


def code_of(answer):
    """The code of a refusal, or else the status."""
    return answer.json()["code"] if "proxy-status" in answer.headers else answer.status_code


@dataclass
class Ran:
    status: int
    out: str
    err: str


async def run(*command, cwd=None, env=None, stdin=None):
    pipes = {"stdin": DEVNULL if stdin is None else PIPE, "stdout": PIPE, "stderr": PIPE}
    process = await asyncio.create_subprocess_exec(*command, cwd=cwd, env=os.environ | (env or {}), **pipes)
    out, err = await process.communicate(stdin)
    return Ran(process.returncode, out.decode(), err.decode())


class Sidecar:
    launcher = ()  # a command that `spawn` runs it under

    def __init__(self, folder, upstream_ca):
        self.folder = folder
        self.port, self.admin_port = free_port(), free_port()
        self.origin = f"http://127.0.0.1:{self.port}"
        self.config = folder / "sidecar.yaml"
        self.rules = folder / "rules" / "rules.yaml"
        self.data = folder / ".pillion"
        self.process = None
        self._stack = AsyncExitStack()
        self._clients = []
        self.rules.parent.mkdir(parents=True)
        (folder / "rules" / "people.yaml").write_text(PEOPLE)
        (folder / "upstream-ca.pem").write_bytes(upstream_ca.pem)
        self.configure()

    def configure(self, **config):
        listeners = {"listen": f"127.0.0.1:{self.port}", "admin": {"listen": f"127.0.0.1:{self.admin_port}"}}
        base = {"version": 1, **listeners, "tls": {"upstream_ca": "upstream-ca.pem"}, "drain": "1s"}
        self.config.write_text(yaml.safe_dump(base | config))

    def write(self, rules=None, **capabilities):
        """`rules` is a file's text, or its sections; each keyword is a capability."""
        if isinstance(rules, str):
            self.rules.write_text(textwrap.dedent(rules))
        else:
            self.rules.write_text(yaml.safe_dump({"version": 1, "capabilities": capabilities, **(rules or {})}))

    async def start(self, rules=None, **capabilities):
        if rules or capabilities or not self.rules.exists():
            self.write(rules, **capabilities)
        await self.begin()
        return await self._connected()

    async def begin(self):
        await self._stack.enter_async_context(running(await asyncio.to_thread(Start, self.config)))

    async def spawn(self, rules=None, **capabilities):
        if rules or capabilities or not self.rules.exists():
            self.write(rules, **capabilities)
        with (self.folder / "log").open("a") as log:
            command = *self.launcher, sys.executable, "-m", "pillion", "run"
            self.process = await asyncio.create_subprocess_exec(*command, cwd=self.folder, stdout=log, stderr=log)
        return await self._connected()

    async def _connected(self):
        self.operator = self.operator_client("lead")

        async def ready():
            assert not self.process or self.process.returncode is None, self.log
            try:
                return (await self.operator.get("/readyz")).is_success
            except httpx.TransportError:
                return False

        await eventually(ready, 30)
        self.agent = self.client("bot")
        return self.agent

    async def reload(self, rules=None, **capabilities):
        before = await self.rules_state()
        self.write(rules, **capabilities)
        return await self.next_rules_state(before)

    async def reconfigure(self, **config):
        before = await self.rules_state()
        self.configure(**config)
        return await self.next_rules_state(before)

    async def connector(self, name):
        return next(
            each for each in (await self.operator.get("/hub/discover")).json()["connectors"] if each["name"] == name
        )

    async def rules_state(self):
        return (await self.operator.get("/rules")).json()

    async def next_rules_state(self, before):
        async def changed():
            return (now := await self.rules_state()) != before and now

        return await eventually(changed)

    def let_bot_assert(self, keys="asserts: [conversation, user]"):
        (self.folder / "rules" / "people.yaml").write_text(PEOPLE.replace("{region: east}", "{region: east}, " + keys))

    async def task(self, response, operator="lead"):
        """The admin API's view of the task that a refusal names."""
        return (await self.operator_client(operator).get(f"/tasks/{response.json()['task_id']}")).json()

    def put_under_ceiling(self, text, **config):
        people, _, operators = PEOPLE.partition("operators:")
        (self.folder / "rules" / "people.yaml").write_text(people)
        (self.folder / "ceiling.yaml").write_text(f"{text}\noperators:{operators}")
        self.configure(ceiling="ceiling.yaml", **config)

    def add_editors(self):
        """Adds `maker`, who may edit and publish, and `checker`, who may only publish."""
        with next(filter(Path.exists, (self.folder / "ceiling.yaml", self.folder / "rules/people.yaml"))).open(
            "a"
        ) as file:
            file.write("  maker: {token_env: MAKER_TOKEN, roles: [editor, publisher, approver]}\n")
            file.write("  checker: {token_env: CHECKER_TOKEN, roles: [publisher]}\n")

    async def approve_all(self):
        tasks = (await self.operator.get("/tasks?state=pending")).json()["tasks"]
        return [
            (await self.operator.post(f"/tasks/{each['task_id']}/approve")).json()
            for each in tasks
            if each["approve_by"]
        ]

    async def kill(self):
        self.process.kill()
        await self.process.wait()

    async def stop(self):
        while self._clients:
            await self._clients.pop().aclose()
        await self._stack.aclose()
        if self.process and self.process.returncode is None:
            self.process.terminate()
            await self.process.wait()
        self.process = None

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def trust(self):
        own_ca, end, _ = (self.folder / "ca-bundle.pem").read_text().partition("-----END CERTIFICATE-----")
        context = ssl.create_default_context(cadata=own_ca + end)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def proxy_url(self, agent="bot", token=None):
        return f"http://{agent}:{token or TOKENS[agent]}@127.0.0.1:{self.port}" if agent else self.origin

    def client(self, agent="bot", token=None):
        return self._client(proxy=self.proxy_url(agent, token), verify=self.trust)

    def direct(self, agent="bot"):
        return self._client(base_url=self.origin, headers={"authorization": f"Bearer {TOKENS[agent]}"} if agent else {})

    async def invoke(self, capability, headers=None, /, **payload):
        return await self.agent.post(f"{self.origin}/invoke/{capability}", json=payload, headers=headers)

    def operator_client(self, name):
        headers = {"authorization": f"Bearer {TOKENS[name]}"} if name else {}
        return self._client(base_url=f"http://127.0.0.1:{self.admin_port}", headers=headers)

    def _client(self, verify=False, **options):
        self._clients.append(httpx.AsyncClient(trust_env=False, timeout=30, verify=verify, **options))
        return self._clients[-1]

    def records(self, **search):
        return sorted(every(self.data / "audit.db", Search(**search)), key=lambda record: record["seq"])

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in self.data.rglob("*") if path.is_file())

    async def cli(self, *arguments, env=None, stdin=None):
        return await run(sys.executable, "-m", "pillion", *arguments, cwd=self.folder, env=env, stdin=stdin)

    @asynccontextmanager
    async def subscribed(self, capability, headers=None):
        """Yields a function that waits for the next event."""
        async with self.direct().stream("GET", f"/subscribe/{capability}", headers=headers) as answer:
            assert answer.is_success, await answer.aread()
            events = (json.loads(line[5:]) async for line in answer.aiter_lines() if line.startswith("data:"))
            yield lambda: asyncio.wait_for(anext(events), 10)
