"""kill -9, again and again, under agents that retry; then SIGTERM."""

import asyncio
import os
import random

from drills.mix import Mix
from drills.stage import comes_true


async def drill(on):
    rounds, chance, mix = int(os.environ.get("DRILL_ROUNDS", on.size(100, 4))), random.Random(1), Mix(on)
    await on.start(mix.rules, drain="10s", **mix.config)
    async with on.working() as outcomes, mix.working():
        for _ in range(rounds):
            before = outcomes["ok"] + chance.randrange(10, 150)
            await comes_true(lambda before=before: outcomes["ok"] > before, 20)
            assert on.sidecar.process.returncode is None, (
                f"exit {on.sidecar.process.returncode}: {on.sidecar.log[-2000:]}"
            )
            await on.sidecar.kill()
            await on.sidecar.spawn()
    twice, missing = sum(count > 1 for count in on.world.writes.values()), on.answered - set(on.audited().values())
    seen = f"{twice} of {len(on.world.writes):,}; {outcomes['outcome_unknown']:,} repeats were refused as unknown"
    by_http2 = sum(b"h2" in body for body in on.world.writes)
    yield (
        f"no write is sent twice in {rounds} rounds of `kill -9`",
        f"{seen}; {by_http2:,} came over HTTP/2",
        by_http2 and not twice,
    )
    yield "no answered call is missing from audit", f"{len(missing)} of {len(on.answered):,}", not missing
    missing, lost = mix.unaudited_statements(), await mix.lost_labels()
    yield (
        "nor is any PostgreSQL statement",
        f"{len(missing)} of {len(mix.statements):,}",
        not missing and (mix.statements or on.is_quick),
    )
    yield "no conversation loses its label", f"{lost} of {len(mix.labelled):,}", mix.labelled and not lost
    yield "the collector gets every record", f"{len(on.audited()):,} records", await on.is_exported()

    slow = [asyncio.create_task(on.write("/slow/2")) for _ in range(20)]
    await comes_true(lambda: len(on.sidecar.records(event="intent", capability="rest")) == 20, 10)
    on.sidecar.process.terminate()
    ended = sum(got.status == 200 for got in await asyncio.gather(*slow))
    status = await on.sidecar.process.wait()
    yield (
        "SIGTERM drains, and exports the rest",
        f"{ended} of 20 calls ended; exit {status}",
        (ended, status) == (20, 0) and await on.is_exported(1),
    )
    verified = await on.sidecar.cli("audit", "verify")
    yield "the chain verifies", f"exit {verified.status}", not verified.status
