"""A store that is full, locked or damaged, and a collector that is down, slow or refusing."""

import asyncio
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path
from subprocess import PIPE


async def drill(on):
    sidecar = on.sidecar
    sidecar.data.mkdir()
    sidecar.launcher = (
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=64m,mode=700 tmpfs .pillion && exec "$@"',
        "-",
    )
    await on.start()
    filler = Path(f"/proc/{sidecar.process.pid}/root{sidecar.data}/filler")
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    yield await refuses_until(on, "a full disk", filler.unlink)
    yield await long_reader(on)
    await sidecar.stop()

    sidecar.launcher = ()
    await on.start()
    for name in "audit.db", "tasks.db":
        with closing(sqlite3.connect(sidecar.data / name, isolation_level=None)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            yield await refuses_until(on, f"a locked {name}", rival.rollback)

    for state in "down", "slow", "refusing":
        on.world.collector = state
        async with on.working() as outcomes:
            await asyncio.sleep(on.size(10, 1))
        on.world.collector = "up"
        on.world.released.set()
        on.world.released.clear()
        yield (
            f"a collector that is {state} fails no call, and catches up",
            f"{outcomes.total():,} calls",
            outcomes.keys() == {"ok"} and await on.is_exported(),
        )
    await sidecar.stop()

    for name, start in ("audit.db", 0), ("audit.db", 4096), ("tasks.db", 0), ("tasks.db", 4096), ("keys/data.key", 0):
        whole = (path := sidecar.data / name).read_bytes()
        path.write_bytes(damaged := whole[:start] + b"\xff" * (len(whole) - start - 1))
        (sidecar.folder / "log").unlink()
        try:
            await sidecar.spawn()
            seen = (await on.write()).code
        except AssertionError:
            seen = f"exit {sidecar.process.returncode}"
        await sidecar.stop()
        is_plain = (
            seen in ("exit 1", "store_unavailable") and path.name in sidecar.log and "Traceback" not in sidecar.log
        )
        yield (
            f"{name}, damaged from byte {start}, is named and left alone",
            f"`{seen}`",
            is_plain and path.read_bytes() == damaged,
        )
        path.write_bytes(whole)


async def long_reader(on):
    script = "import sqlite3, sys; store = sqlite3.connect('.pillion/audit.db'); store.execute('BEGIN'); print(*store.execute('SELECT count(*) FROM records'), flush=True); sys.stdin.read()"
    inside = "nsenter", f"--target={on.sidecar.process.pid}", "--user", "--mount", "--wd", "--preserve-credentials"
    reader = await asyncio.create_subprocess_exec(*inside, sys.executable, "-c", script, stdin=PIPE, stdout=PIPE)
    assert await reader.stdout.readline()
    while not (got := await on.call("/read/1")).code:
        pass
    await reader.communicate(b"")
    return "a long reader on a disk of 64 MB stops calls only while it reads", f"`{got.code}`", await on.recovers()


async def refuses_until(on, fault, fix):
    sent = on.world.writes.total()
    async with on.probing() as probes:
        got = await asyncio.gather(*(on.write() for _ in range(50)))
    held = {each.code for each in got} == {"store_unavailable"} and on.world.writes.total() == sent and max(probes) < 1
    fix()
    seen = f"50 refused within {max(each.seconds for each in got):.1f} s"
    return f"with {fault}, no write is sent; it recovers", seen, held and await on.recovers()
