"""What one sidecar asks of a fleet's stores. Needs POSTGRES_URL and REDIS_URL, with both servers on this machine."""

import base64
import os
import time
from contextlib import suppress
from pathlib import Path

import psycopg

from benchmarks.proxies import order_rules
from benchmarks.rig import SECONDS, rig, table


def cpu_us(name):
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if f"({name}" in (text := stat.read_text()):
                ticks += sum(map(int, text.rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK") * 1e6


def main():
    url, schema = os.environ["POSTGRES_URL"], "pillion_bench"
    with psycopg.connect(url, autocommit=True) as database:
        database.execute(f"CREATE SCHEMA {schema}")
        try:
            measure(database, f"{url}?search_path={schema}", schema)
        finally:
            database.execute(f"DROP SCHEMA {schema} CASCADE")


def measure(database, url, schema):
    with rig() as bench:
        rules = order_rules(bench) | {"ticket": {"match": {"url": f"{bench.plain}/tickets"}, "approval": "none"}}
        rules = {name: rule | {"limit": {"qps": 10_000}} for name, rule in rules.items()}
        shared = {"redis": {"url_env": "REDIS_URL"}, "postgres": {"url_env": "FLEET_URL"}, "key_env": "KEY"}
        proxy = bench.pillion(
            rules, env={"FLEET_URL": url, "KEY": base64.b64encode(os.urandom(32)).decode()}, shared=shared
        )
        loads = {
            "a read": bench.wrk(proxy, bench.plain + "/orders/7"),
            "a write": bench.wrk(proxy, bench.plain + "/tickets", body='{"order": %d}'),
        }

        def used():
            sizes = "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class WHERE relkind = 'r' AND relnamespace = %s::regnamespace"
            return cpu_us("postgres"), cpu_us("redis-server"), database.execute(sizes, [schema]).fetchone()[0]

        def cost(work, count=None):
            before, load = used(), work()
            time.sleep(1.5)
            calls = count or load.per_second * SECONDS
            return [
                load.per_second if load else "",
                *((after - start) / calls for after, start in zip(used(), before, strict=True)),
            ]

        time.sleep(2)
        rows = [[name, *cost(load)] for name, load in loads.items()]
        rows.append(["an idle second", *cost(lambda: time.sleep(28.5), 30)[:3], ""])
    table(["", "calls/s", "PostgreSQL CPU µs", "Redis CPU µs", "PostgreSQL bytes"], rows)
