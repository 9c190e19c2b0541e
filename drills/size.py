"""Many capabilities and many waiting tasks cost little while nothing happens to them."""

import asyncio
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from tests.support.sidecar import rule


async def drill(on):
    await on.start({"held": rule(f"{on.origin}/write/held")}, audit={})
    yield await waiting_tasks(on)
    yield await many_capabilities(on)


async def waiting_tasks(on):
    await on.write("/write/held")
    with closing(sqlite3.connect(on.sidecar.data / "tasks.db")) as store, store:
        others = ", ".join(row[1] for row in store.execute("PRAGMA table_info(tasks)") if row[1] != "id")
        numbers = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 50000)"
        store.execute(f"{numbers} INSERT INTO tasks (id, {others}) SELECT 'copy' || n, {others} FROM tasks, numbers")

    def cpu_seconds():
        fields = Path(f"/proc/{on.sidecar.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    before, seconds = cpu_seconds(), on.size(20, 3)
    await asyncio.sleep(seconds)
    share = (cpu_seconds() - before) / seconds
    return "50,000 tasks wait", f"{share:.1%} of a core", share < 0.1


async def many_capabilities(on):
    count, reloads, memory, stalls = on.size(5000, 1000), [], [], []
    for version in range(on.size(8, 2)):
        line = "  c%d: {match: {url: 'https://h.example/%d/%d/{id}'}, roles: [support], mask: {response: [phone]}}\n"
        text = "version: 1\ncapabilities:\n" + "".join(line % (n, version, n) for n in range(count))
        async with on.probing() as probes:
            started = time.perf_counter()
            assert not (await on.sidecar.reload(text))["error"]
            reloads.append(time.perf_counter() - started)
            await asyncio.sleep(on.size(4, 0))
        memory.append(on.megabytes())
        stalls += probes
    async with on.probing() as later:
        await asyncio.sleep(on.size(10, 0.2))
    seen = (
        f"in {max(reloads):.1f} s at most; {memory} MB; slowest probe {max(stalls):.2f} s, and later {max(later):.2f} s"
    )
    return (
        f"{count:,} capabilities are reloaded",
        seen,
        max(reloads) < 10 and memory[-1] < memory[len(memory) // 2] + 30,
    )
