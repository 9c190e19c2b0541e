"""Ten minutes of mixed load, through a thousand reloads."""

import asyncio
import statistics
import time

from tests.support.sidecar import rule


async def drill(on):
    reloads, seconds, samples = on.size(1000, 12), on.size(600, 6), []
    await on.start()
    started = time.monotonic()
    async with on.working(4) as outcomes:
        for number in range(1, reloads + 1):
            state = await on.sidecar.reload(**on.rules(extra=rule(f"{on.origin}/read/{number}/x")))
            assert not state["error"], state
            await asyncio.sleep(started + number * seconds / reloads - time.monotonic())
            samples.append((on.megabytes(), on.descriptors))
            on.answered.clear()
    minutes = (time.monotonic() - started) / 60
    yield (
        f"{reloads:,} reloads under load fail no call",
        f"{outcomes.total() - outcomes['ok']} of {outcomes.total():,}",
        outcomes.keys() == {"ok"},
    )
    tenth = len(samples) // 10
    for index, (what, slack) in enumerate([("memory, in MB", on.size(4, 10)), ("open descriptors", 10)]):
        early, late = (
            statistics.median(each[index] for each in part)
            for part in (samples[2 * tenth : 3 * tenth], samples[-tenth:])
        )
        yield (
            f"{what}: flat for {minutes:.1f} minutes",
            f"{early:.0f} after a quarter, {late:.0f} at the end",
            late - early <= slack,
        )
