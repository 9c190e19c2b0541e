"""Three places where Pillion has code of its own, beside the library that could do the job."""

import asyncio
import ssl
import time

import aiosqlite
import httpx
import uvloop
from limits.aio.storage import MemoryStorage

from benchmarks.rig import rig, table
from pillion.connectors.forwarder import Forwarder
from pillion.core.operation import Effect
from pillion.policy.addresses import AddressScope
from pillion.policy.capability import Timeout
from pillion.protocols.http.request import HttpRequest
from pillion.stages.rates import Rates
from pillion.storage.database import LocalDatabase
from pillion.tasks.store import MIGRATIONS
from pillion.wire.headers import Headers
from pillion.wire.url import Url

CALLS = 2000
INSERT = "INSERT INTO spending VALUES (?, 'a', 1, 0, 0)"


async def microseconds(work):
    """The time for one, with 32 at work at once."""

    async def some(first):
        for number in range(first, CALLS, 32):
            await work(number)

    started = time.perf_counter()
    await asyncio.gather(*map(some, range(32)))
    return (time.perf_counter() - started) / CALLS * 1e6


async def compare(bench):
    forwarder, url = Forwarder(ssl.create_default_context, ()), Url.parse(f"{bench.plain}/orders/7")
    request, reach, timeout = (
        HttpRequest(method="GET", url=url, headers=Headers()),
        AddressScope.of(url.host),
        Timeout(),
    )
    rates, storage, tasks = Rates(), MemoryStorage(), LocalDatabase(bench.folder / "tasks.db", MIGRATIONS)
    async with httpx.AsyncClient(trust_env=False) as client, aiosqlite.connect(bench.folder / "tasks.db") as store:
        await store.execute("PRAGMA synchronous = FULL")

        async def commit(number):
            await store.execute(INSERT, [f"theirs {number}"])
            await store.commit()

        jobs = [
            (
                "forwarding a GET",
                "httpx",
                lambda _: forwarder.send(request, Effect.READ, reach, timeout),
                lambda _: client.get(str(url)),
            ),
            (
                "a rate limit",
                "limits",
                lambda _: rates.spend("key", 10**6, 60),
                lambda _: storage.acquire_entry("key", 10**6, 60),
            ),
            ("a durable commit", "aiosqlite", lambda number: tasks.execute(INSERT, [f"ours {number}"]), commit),
        ]
        rows = [
            [job, await microseconds(ours), library, await microseconds(theirs)] for job, library, ours, theirs in jobs
        ]
    await tasks.close()
    return rows


def main():
    with rig() as bench:
        table(["Job", "Pillion, µs", "Library", "Library, µs"], uvloop.run(compare(bench)))
