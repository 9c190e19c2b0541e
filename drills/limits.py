"""Input past each limit is refused quickly, by a sidecar that may take 400 MB."""

import gzip
import time

from drills.world import MEGABYTE
from tests.support.raw import AUTH, wire_to
from tests.support.sidecar import rule

JSON = {"content-type": "application/json"}
ALIASES = "version: 1\na0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


async def endless():
    for _ in range(1024):
        yield MEGABYTE


async def drill(on):
    sidecar, free = on.sidecar, {"effect": "read", "loop": "none"}
    sidecar.launcher = "prlimit", f"--data={400 * 2**20}"
    await on.start(
        {
            "args": rule(f"{on.origin}/read/args", when="args.n > 0", mask={"request": "all"}, **free),
            "sql": rule(f"{on.origin}/read/sql", sql={"dialect": "mysql", "tables": "t"}),
            "graph": rule(f"{on.origin}/read/graph", graphql=True, **free),
            "any": rule("https://*.drill.invalid/**"),
        }
    )
    parts = b"--b\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n" * 100_000 + b"--b--\r\n"
    past = {
        "a header of 1 MB": ("/read/1", {"headers": {"x-long": "a" * 2**20}}),
        "a path of 5,000 segments": ("/read" + "/a" * 5000, {}),
        "a body of 1 GB that must be read": ("/write", {"data": endless()}),
        "1 GB in gzip": (
            "/read/args",
            {"data": gzip.compress(MEGABYTE * 64) * 16, "headers": {"content-encoding": "gzip"}},
        ),
        "JSON a million deep": ("/read/args", {"data": b'{"n":' + b"[" * 10**6, "headers": JSON}),
        "100,000 parts": (
            "/read/args",
            {"data": parts, "headers": {"content-type": "multipart/form-data; boundary=b"}},
        ),
        "SQL of 1 MB": ("/read/sql", {"data": "SELECT 1" + "+1" * 2**19}),
        "SQL 10,000 brackets deep": ("/read/sql", {"data": "SELECT " + "(" * 10_000 + "1" + ")" * 10_000}),
        "SQL that parses in exponential time": ("/read/sql", {"data": "SELECT " + "date(" * 22 + "1" + ")" * 22}),
        "GraphQL 50,000 deep": ("/read/graph", {"json": {"query": "{a" * 50_000 + "}" * 50_000}}),
    }
    for what, (path, options) in past.items():
        got = await on.call(path, "POST", **options)
        yield f"{what} is refused", f"`{got.code}` in {got.seconds:.2f} s", 400 <= got.status < 500 and got.seconds < 3

    good = sidecar.rules.read_text()
    for what, text in {
        "of 50 MB": "#" * 50 * 2**20,
        "of a trillion aliases": ALIASES,
        "100,000 deep": "a: " + "[" * 100_000,
    }.items():
        started = time.perf_counter()
        error = (await sidecar.reload(text))["error"]
        seconds = time.perf_counter() - started
        yield (
            f"a rule file {what} is refused",
            f"in {seconds:.1f} s",
            bool(error) and seconds < 5 and await on.recovers(),
        )
        await sidecar.reload(good)

    hosts, trust, before = on.size(3000, 400), sidecar.trust, on.megabytes()
    for number in range(hosts):  # a CONNECT resolves and dials nothing
        async with wire_to(sidecar.port) as wire:
            await wire.ask(f"CONNECT h{number}.drill.invalid:443 HTTP/1.1", AUTH)
            await wire.writer.start_tls(trust, server_hostname=f"h{number}.drill.invalid")
    grown = on.megabytes() - before
    yield (
        f"certificates for {hosts:,} hosts fill only the cache",
        f"{grown} MB more",
        grown < 40 and await on.recovers(),
    )
    yield (
        "memory stayed below the cap throughout",
        f"{on.megabytes('VmHWM')} MB at most",
        "MemoryError" not in sidecar.log,
    )
