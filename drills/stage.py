"""A `pillion run` process, the world behind it, and agents in front."""

import asyncio
import itertools
import json
import logging
import re
import socket
import sqlite3
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp
from aiohttp import web

from drills.world import World
from pillion.listeners.certificates import Authority
from tests.support.sidecar import Sidecar, eventually, rule

BROKEN = (aiohttp.ClientError, TimeoutError)


class Got(NamedTuple):
    status: int
    code: str | None
    call_id: str
    body: bytes
    seconds: float


class Stage:
    def __init__(self, sidecar, world, origin, session, is_quick):
        self.sidecar, self.world, self.origin, self.session, self.is_quick = sidecar, world, origin, session, is_quick
        self.answered, self._numbers = set(), itertools.count()

    def size(self, full, quick):
        return quick if self.is_quick else full

    def rules(self, **more):
        free = {"approval": "none", "loop": "none"}
        return {
            "read": rule(f"{self.origin}/read/**", mask={"response": ["phone"]}, limit={"qps": 100_000}),
            "write": rule(f"{self.origin}/write", **free),
            "events": rule(f"{self.origin}/events/**", mask={"response": ["phone"]}),
            "rest": rule(f"{self.origin}/**", retry="none", **free),
        } | more

    async def start(self, capabilities=None, **config):
        self.sidecar.configure(**{"audit": {"otlp": {"endpoint": self.origin}}, "breaker": "none"} | config)
        await self.sidecar.spawn(**self.rules(**capabilities or {}))

    async def call(self, path, method="GET", **options):
        started = time.perf_counter()
        async with self.session.request(
            method, self.origin + path, proxy=self.sidecar.proxy_url(), **options
        ) as answer:
            self.answered.add(call_id := answer.headers["pillion-call-id"])
            body = await answer.read()
        code = json.loads(body)["code"] if "proxy-status" in answer.headers else None
        return Got(answer.status, code, call_id, body, time.perf_counter() - started)

    async def write(self, path="/write", **options):
        return await self.call(path, "POST", json={"n": next(self._numbers)}, **options)

    async def probe(self, path="/healthz"):
        started = time.perf_counter()
        async with self.session.get(f"http://127.0.0.1:{self.sidecar.admin_port}{path}") as answer:
            return answer.status, time.perf_counter() - started

    @asynccontextmanager
    async def working(self, agents=8):
        """Reads, streams and writes of every sort. As agents do, they try again whatever looks like a failure."""
        outcomes, going = Counter(), True

        async def agent():
            while going:
                number = next(self._numbers)
                headers = [{}, {"idempotency-key": str(number)}, {"prefer": "respond-async"}][number % 3]
                path = ["/read/1", "/read/2", "/events", "/write", "/write"][number % 5]
                options = {"method": "POST", "json": {"n": number}, "headers": headers} if path == "/write" else {}
                for tries in itertools.count():
                    try:
                        outcomes[outcome := (await self.call(path, **options)).code or "ok"] += 1
                    except BROKEN:
                        outcomes[outcome := "broken"] += 1
                    if outcome == "ok" or not going or (outcome == "outcome_unknown" and tries > 2):
                        break
                    await asyncio.sleep(0.05)

        tasks = [asyncio.create_task(agent()) for _ in range(agents)]
        try:
            yield outcomes
        finally:
            going = False
            await asyncio.gather(*tasks)

    def probing(self):
        async def status():
            return (await self.probe())[0]

        return self.timing(status)

    @asynccontextmanager
    async def timing(self, status):
        """Asks for a status ten times a second, and lists how long each took. Any but 200 takes for ever."""
        seconds, going = [], True

        async def keep_on():
            while going:
                started = time.perf_counter()
                seconds.append(time.perf_counter() - started if await status() == 200 else float("inf"))
                await asyncio.sleep(0.1)

        task = asyncio.create_task(keep_on())
        try:
            yield seconds
        finally:
            going = False
            await task

    async def recovers(self, within=15):
        async def serves():
            with suppress(*BROKEN):
                return (await self.call("/read/1")).status == 200 and (await self.write()).status == 201

        return await comes_true(serves, within)

    def audited(self):
        """Call ids by seq."""
        with closing(sqlite3.connect(f"file:{self.sidecar.data}/audit.db?mode=ro", uri=True)) as store:
            return dict(store.execute("SELECT seq, call_id FROM records"))

    async def is_exported(self, within=60):
        records = self.audited().items()
        return await comes_true(
            lambda: len(self.world.exported) >= len(records) and records <= self.world.exported.items(), within
        )

    def megabytes(self, key="VmRSS"):
        return (
            int(re.search(rf"{key}:\s+(\d+)", Path(f"/proc/{self.sidecar.process.pid}/status").read_text())[1]) // 1024
        )

    @property
    def descriptors(self):
        return len(list(Path(f"/proc/{self.sidecar.process.pid}/fd").iterdir()))


async def comes_true(condition, within):
    with suppress(TimeoutError):
        return bool(await eventually(condition, within))
    return False


@asynccontextmanager
async def stage(is_quick):
    world, listener = World(), socket.create_server(("127.0.0.1", 0), backlog=4096)
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)  # it would report each fault that it is told to make
    runner = web.ServerRunner(web.Server(world.handle, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=4096).start()
    with tempfile.TemporaryDirectory() as folder:
        sidecar = Sidecar(Path(folder), Authority.new("Drill"))
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), auto_decompress=False) as session:
            try:
                yield Stage(sidecar, world, f"http://127.0.0.1:{listener.getsockname()[1]}", session, is_quick)
            finally:
                world.released.set()
                await sidecar.stop()
                await runner.cleanup()
