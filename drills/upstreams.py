"""Upstreams that hang, reset, drip or lie about lengths."""

import asyncio

from drills.stage import comes_true
from tests.support.sidecar import rule

FAULTS = {
    "hang": ("hangs", "upstream_timeout"),
    "reset": ("resets", "upstream_failed"),
    "drip": ("drips its headers", "upstream_timeout"),
    "short": ("sends less than its length", "upstream_timeout"),
    "twice": ("gives two lengths", "upstream_failed"),
}


async def drill(on):
    await on.start({"fault": rule(f"{on.origin}/fault/*", timeout={"read": "1s"}, approval="none", loop="none")})
    await on.recovers()
    idle = on.descriptors
    for kind, (does, code) in FAULTS.items():
        write = {"path": f"/fault/{kind}", "method": "POST", "data": kind}
        got = await asyncio.gather(on.call(**write), *(on.call(f"/fault/{kind}") for _ in range(50)))
        again, slowest = await on.call(**write), max(each.seconds for each in got)
        held = {each.code for each in got} == {code} and slowest < 3
        once = again.code == "outcome_unknown" and on.world.writes[kind.encode()] == 1
        yield (
            f"one that {does} is refused, and gets a write once",
            f"`{got[0].code}` within {slowest:.1f} s",
            held and once,
        )

    bodies = [(await on.call(path)).body for _ in range(20) for path in ("/fault/long", "/read/1")]
    yield (
        "bytes past its length reach no other call",
        f"{len(bodies)} calls",
        set(bodies[::2]) == {b"{}"} and all(b"138****8000" in body for body in bodies[1::2]),
    )
    held = await comes_true(lambda: on.descriptors - idle <= 60, 5)  # the agents' own connections stay open
    yield "no connection to them stays open", f"{on.descriptors - idle} descriptors more, for 51 agents", held
