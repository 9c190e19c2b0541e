"""Two sidecars share PostgreSQL and Redis, which are killed and restarted under load. Each write is tried on both."""

import asyncio
import itertools
import os
from collections import Counter

from drills.stage import BROKEN, Stage, comes_true
from pillion.listeners.certificates import Authority
from tests.support.fleet import NEW, SHARED
from tests.support.servers import own_server
from tests.support.sidecar import Sidecar


async def drill(on):
    second = Stage(
        Sidecar(on.sidecar.folder / "second", Authority.new("Drill")), on.world, on.origin, on.session, on.is_quick
    )
    async with own_server("postgres") as postgres, own_server("redis") as redis:
        os.environ |= {"FLEET_POSTGRES": postgres.url, "FLEET_REDIS": redis.url}
        try:
            for name, pod in {"first": on, "second": second}.items():
                (pod.sidecar.folder / "key").write_text(NEW)
                await pod.start(shared=SHARED, instance=name, audit={})
            async for row in under_restarts([on, second], [postgres, redis] * on.size(10, 1)):
                yield row
        finally:
            await asyncio.gather(on.sidecar.stop(), second.sidecar.stop())


async def under_restarts(pods, stores):
    reads, writes, numbers, going = Counter(), Counter(), itertools.count(), True

    async def agent():
        while going:
            body = {"json": {"n": (number := next(numbers))}, "headers": {"idempotency-key": str(number)}}
            for pod in pods:
                try:
                    reads[(await pod.call("/read/1")).code or "ok"] += 1
                    writes[(await pod.call("/write", "POST", **body)).code or "ok"] += 1
                except BROKEN:
                    reads["broken"] += 1

    agents, recovered = [asyncio.create_task(agent()) for _ in range(8)], 0
    for store in stores:
        await store.stop()
        await asyncio.sleep(1)
        await store.start()
        enough = writes["ok"] + 100
        recovered += await comes_true(lambda enough=enough: writes["ok"] > enough, 30)
    going = False
    await asyncio.gather(*agents)

    sent = pods[0].world.writes
    twice = sum(count > 1 for count in sent.values())
    yield (
        f"no write is sent twice through {len(stores)} restarts",
        f"{twice} of {len(sent):,}; {dict(writes)}",
        sent and not twice,
    )
    yield (
        "every read is served, and writes recover",
        f"{dict(reads)}",
        reads.keys() == {"ok"} and recovered == len(stores),
    )
    answered = pods[0].answered | pods[1].answered
    missing = answered.difference(*(pod.audited().values() for pod in pods))
    yield "no answered call is missing from audit", f"{len(missing)} of {len(answered):,}", not missing

    async def is_shared():
        metrics = [(await pod.sidecar.operator.get("/metrics")).text for pod in pods]
        return all("pillion_audit_shared_backlog 0.0" in each and 'store="redis"} 1' in each for each in metrics)

    yield "both stores are in use again, and PostgreSQL has all of audit", "no backlog", await comes_true(is_shared, 60)
