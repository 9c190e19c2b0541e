"""Slow and idle clients, many streams, huge bodies and overload: memory stays bounded, and probes answer."""

import asyncio
import statistics
import time
from collections import Counter

from drills.stage import comes_true
from drills.world import MEGABYTE
from tests.support.raw import AUTH


async def drill(on):
    await on.start(audit={})
    await on.recovers()
    for part in large_bodies, slow_clients, streams, overload:
        async with on.probing() as probes:
            claim, seen, held = await part(on)
        yield claim, f"{seen}; slowest probe {max(probes):.2f} s", held and max(probes) < 2 and await on.recovers()


async def large_bodies(on):
    megabytes, before = on.size(1024, 128), on.megabytes("VmHWM")

    async def upload():
        for _ in range(megabytes):
            yield MEGABYTE

    arrived = int((await on.call("/upload", "PUT", data=upload())).body)
    async with on.session.get(f"{on.origin}/download/{megabytes}", proxy=on.sidecar.proxy_url()) as answer:
        await asyncio.sleep(1)  # a reader that is slower than its upstream
        fetched = sum([len(chunk) async for chunk in answer.content.iter_any()])
    grown = on.megabytes("VmHWM") - before
    return (
        f"{megabytes:,} MB go up and down",
        f"{grown} MB more memory",
        arrived == fetched == megabytes * 2**20 and grown < 20,
    )


async def slow_clients(on):
    count, before, descriptors = on.size(3000, 300), on.megabytes(), on.descriptors
    head = f"POST {on.origin}/write HTTP/1.1\r\n{AUTH}\r\n"
    clients = [await asyncio.open_connection("127.0.0.1", on.sidecar.port) for _ in range(count)]
    for number, (_, writer) in enumerate(clients):  # silent; half a head; half a body
        writer.write(["", head, f"{head}Content-Length: 100\r\n\r\n{{"][number % 3].encode())
    got, grown = await on.call("/read/1"), on.megabytes() - before
    for _, writer in clients if on.is_quick else ():
        writer.close()
    are_dropped = await comes_true(lambda: on.descriptors <= descriptors + 5, 95)
    for _, writer in clients:
        writer.close()
    claim = f"{count:,} silent or stalled clients hold up nobody" + ", and are dropped" * (not on.is_quick)
    return claim, f"{grown} MB more", got.status == 200 and are_dropped and grown < 60


async def streams(on):
    count, before, opening = on.size(2000, 200), on.megabytes(), asyncio.Semaphore(100)

    async def opened():
        async with opening:
            return await on.session.get(f"{on.origin}/events/held", proxy=on.sidecar.proxy_url())

    answers = await asyncio.gather(*(opened() for _ in range(count)))
    got, grown = await on.call("/read/1"), on.megabytes() - before
    on.world.released.set()
    whole = sum([b"last" in await answer.read() for answer in answers])
    return (
        f"{count:,} masked streams stay open",
        f"{grown} MB more",
        whole == count and got.status == 200 and grown < 100,
    )


async def overload(on):
    capacity, outcomes, refusals = on.size(100, 30), Counter(), []
    await on.sidecar.reconfigure(audit={}, breaker="none", max_pending_requests=capacity)
    until, before = time.monotonic() + on.size(20, 2), on.megabytes()

    async def impatient():
        while time.monotonic() < until:
            got = await on.call("/slow/1")
            outcomes[got.code or "ok"] += 1
            if got.code:
                refusals.append(got.seconds)
                await asyncio.sleep(1 - min(got.seconds, 1))  # each offers a call a second, served or not

    await asyncio.gather(*(impatient() for _ in range(10 * capacity)))
    median, grown = statistics.median(refusals), on.megabytes() - before
    seen = f"{outcomes['ok']:,} served, {len(refusals):,} refused in {median:.2f} s at the median; {grown} MB more"
    held = outcomes.keys() == {"ok", "overloaded"} and median < 1 and grown < 40
    return f"ten times `max_pending_requests` ({capacity}) is shed", seen, held
