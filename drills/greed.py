"""One agent takes all that it can, from a sidecar with a pod's 512 MB and 1,024 descriptors. Another must not notice."""

import asyncio
import json
import sqlite3
import time
from collections import Counter
from contextlib import closing

import brotli

from drills.stage import comes_true
from tests.support.raw import AUTH
from tests.support.sidecar import rule

JSON = {"content-type": "application/json"}
MB = 2**20


async def drill(on):
    on.sidecar.launcher = "prlimit", f"--data={512 * MB}", "--nofile=1024"
    mask = {"request": "all", "response": "all", "fields": ["name"]}
    await on.start(
        {
            "held": rule(f"{on.origin}/write/held", loop="none"),
            "waits": rule(f"{on.origin}/write/waits", approval={"wait": "60s"}, loop="none"),
            "masked": rule(f"{on.origin}/given/*", mask=mask, effect="read", loop="none", timeout={"read": "5m"}),
            "other": rule(f"{on.origin}/read/other", roles=["sales"], mask={"response": "phone"}),
        },
        audit={},
        max_pending_requests=100,
    )
    parts = [held_write, large_responses, awkward_json, compressed, silent_clients, long_reader, waiting_writes]
    for part in parts if on.is_quick else [*parts, deaf_client]:
        async with on.probing() as probes, neighbour(on) as waits:
            claim, seen, held = await part(on)
        peak = on.megabytes("VmHWM")
        seen += f"; {peak} MB so far; slowest probe {max(probes):.2f} s, other agent's call {max(waits):.2f} s"
        yield claim, seen, held and max(probes + waits) < 3 and peak < 450 and "MemoryError" not in on.sidecar.log

    waiting = asyncio.create_task(on.write("/write/waits"))
    await asyncio.sleep(1)
    on.sidecar.process.terminate()
    got = await waiting
    yield (
        "at SIGTERM, a write that waits is told so",
        f"`{got.code}`",
        got.code == "approval_pending" and got.seconds < 5,
    )


def neighbour(on):
    async def call():
        proxy = on.sidecar.proxy_url("other")
        async with on.session.get(f"{on.origin}/read/other", proxy=proxy) as answer:
            return answer.status

    return on.timing(call)


async def held_write(on):
    body, repeats = json.dumps({"text": "word " * (8 * MB // 5)}).encode(), on.size(100, 15)
    codes = {(await on.call("/write/held", "POST", data=body, headers=JSON)).code for _ in range(repeats)}
    return (
        f"a held write of 8 MB is repeated {repeats} times",
        str(*codes),
        codes == {"approval_pending"} and on.megabytes("VmHWM") < 200,
    )


async def large_responses(on):
    row = json.dumps(
        {"id": 7, "name": "Mira Holt", "note": "Call 13800138000 about it. " + "More text. " * on.size(20, 400)}
    )
    on.world.given["rows"] = f"[{','.join([row] * (14 * MB // len(row)))}]".encode()
    calls = await asyncio.gather(*(on.call("/given/rows") for _ in range(on.size(40, 3))))
    outcomes = Counter(got.code or "served" for got in calls)
    is_masked = not any(b"Mira" in got.body for got in calls)
    return (
        f"{len(calls)} masked responses of 14 MB at once",
        str(dict(outcomes)),
        is_masked and outcomes["served"] and outcomes.keys() <= {"served", "overloaded"},
    )


async def awkward_json(on):
    bodies = {"open": b"[" * 7 * MB, "lists": b"[" + b"[]," * 4 * MB + b"[]]"}
    bodies |= (
        {} if on.is_quick else {"most": b"[" + b"[1.5]," * 499_000 + b"[]]", "numbers": b"[" + b"1.5," * 3 * MB + b"1]"}
    )
    on.world.given |= bodies
    codes = [(await on.call(f"/given/{name}")).code or "served" for name in bodies]
    return "megabytes of brackets", ", ".join(codes), set(codes) <= {"served", "unmaskable", "too_large"}


async def compressed(on):
    on.world.given["br"] = packed = brotli.compress(b'{"a": "' + b"1 " * on.size(2 * MB, MB // 2) + b'"}')
    calls = (
        await on.call("/given/br"),
        await on.call("/given/br", "POST", data=packed, headers=JSON | {"content-encoding": "br"}),
    )
    return (
        f"{len(packed)} bytes of brotli expand to megabytes",
        f"in {calls[0].seconds:.1f} s",
        all(got.status == 200 for got in calls),
    )


async def silent_clients(on):
    clients = [await asyncio.open_connection("127.0.0.1", on.sidecar.port) for _ in range(2000)]
    got, descriptors = await on.call("/slow/0"), on.descriptors
    for _, writer in clients:
        writer.close()
    return "2,000 silent connections", f"{descriptors} descriptors", got.status == 200 and descriptors < 600


async def long_reader(on):
    wal = on.sidecar.data / "audit.db-wal"
    with closing(sqlite3.connect(on.sidecar.data / "audit.db")) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM records")
        while (grown := wal.stat().st_size) < 24 * MB:
            await on.call("/read/1")
    has_shrunk = await comes_true(lambda: wal.stat().st_size <= 16 * MB, 5)
    return "audit's WAL shrinks after a long reader", f"from {grown // MB} MB to {wal.stat().st_size // MB}", has_shrunk


async def waiting_writes(on):
    writes = [asyncio.create_task(on.write("/write/waits")) for _ in range(150)]
    is_full = await comes_true(lambda: sum(each.done() for each in writes) >= 49, 10)
    await asyncio.sleep(0.5)
    for each in writes:
        each.cancel()
    return "waiting writes fill `max_pending_requests`", "the rest are refused", is_full and await on.recovers()


async def deaf_client(on):
    _, writer = await asyncio.open_connection("127.0.0.1", on.sidecar.port)
    writer.write(f"GET {on.origin}/download/1024 HTTP/1.1\r\n{AUTH}\r\n\r\n".encode())
    started = time.monotonic()
    is_dropped = await comes_true(
        lambda: any("/download" in each["url"] for each in on.sidecar.records(event="call", capability="rest")), 120
    )
    writer.close()
    return "a client that stops reading is dropped", f"after {time.monotonic() - started:.0f} s", is_dropped
