"""A query through Pillion's connector, beside the bare driver. Needs POSTGRES_URL."""

import asyncio
import os
import time

import asyncpg
import uvloop

from benchmarks.rig import SECONDS, Load, medians, rig, table


async def bare(url, connections):
    async with asyncpg.create_pool(url, min_size=connections, max_size=connections) as pool:
        times, until = [], time.perf_counter() + SECONDS

        async def work():
            while (started := time.perf_counter()) < until:
                await pool.fetch("SELECT id, total FROM pillion_bench WHERE id = $1", len(times))
                times.append(time.perf_counter() - started)

        await asyncio.gather(*(work() for _ in range(connections)))
    return Load(len(times) / SECONDS, sorted(times)[len(times) // 2] * 1e6)


async def execute(url, sql):
    await (connection := await asyncpg.connect(url)).execute(sql)
    await connection.close()


def main():
    url, select = os.environ["POSTGRES_URL"], "SELECT id, total FROM pillion_bench WHERE id = "
    rules = {
        "named": {"connector": "db", "params": {"id": {"type": "integer"}}, "query": select + ":id"},
        "free": {"connector": "db", "sql": {"tables": ["pillion_bench"], "row_filter": {"pillion_bench": "total > 0"}}},
    }
    create = "CREATE TABLE pillion_bench (id bigint PRIMARY KEY, total numeric)"
    uvloop.run(execute(url, f"{create}; INSERT INTO pillion_bench SELECT n, n FROM generate_series(1, 10000) n"))
    try:
        with rig() as bench:
            proxy = bench.pillion(rules, connectors={"db": {"type": "postgres", "url_env": "POSTGRES_URL"}})
            invoke, runs = f"http://127.0.0.1:{proxy.port}/invoke/", {}
            for n in 16, 1:
                runs["asyncpg, in the same process", n] = lambda n=n: uvloop.run(bare(url, n))
                runs["a named statement", n] = bench.wrk(proxy, invoke + "named", connections=n, body='{"id": %d}')
                runs["free SQL", n] = bench.wrk(proxy, invoke + "free", connections=n, body=f'{{"sql": "{select}%d"}}')
            loads = medians(runs)
    finally:
        uvloop.run(execute(url, "DROP TABLE pillion_bench"))
    rows = [[name, loads[name, 16].per_second, loads[name, 1].median_us] for name, n in runs if n == 1]
    table(["", "queries/s, 16 at once", "median µs, alone"], rows)
