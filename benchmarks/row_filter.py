"""Queries on a million orders under a row filter, beside the same queries filtered by hand. Needs POSTGRES_URL."""

import os
import statistics
import time

import httpx
import psycopg

from benchmarks.rig import TOKEN, rig, table

SET_UP = """
    CREATE SCHEMA pillion_bench; SET search_path = pillion_bench;
    CREATE TABLE customers AS SELECT n AS id, n % 4 AS tenant_id FROM generate_series(1, 20000) n;
    CREATE TABLE orders AS SELECT n AS id, n % 4 AS tenant_id, n % 20000 AS customer_id, n % 977 AS total
        FROM generate_series(1, 1000000) n;
    ALTER TABLE customers ADD PRIMARY KEY (id); ALTER TABLE orders ADD PRIMARY KEY (id);
    CREATE INDEX ON orders (tenant_id); CREATE INDEX ON orders (customer_id); ANALYZE customers, orders
"""
QUERIES = {
    "by primary key": "SELECT total FROM {orders} o WHERE id = 500001",
    "by primary key, and a function": "SELECT total FROM {orders} o WHERE id = 500001 AND abs(total) > 1",
    "200 customers' largest orders": (
        "SELECT c.id, (SELECT max(total) FROM {orders} o WHERE o.customer_id = c.id) FROM {customers} c ORDER BY id LIMIT 200"
    ),
    "a join": "SELECT sum(total) FROM {customers} c JOIN {orders} o ON o.customer_id = c.id WHERE c.id = 401",
}
TABLES = "orders", "customers"


def median_ms(run):
    times = []
    for _ in range(9):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return f"{statistics.median(times) * 1000:.1f}"


def main():
    scope = {"tables": TABLES, "schema": "pillion_bench", "row_filter": dict.fromkeys(TABLES, "tenant_id = 1")}
    with psycopg.connect(os.environ["POSTGRES_URL"], autocommit=True, prepare_threshold=None) as direct, rig() as bench:
        direct.execute(SET_UP)
        try:
            connectors = {"db": {"type": "postgres", "url_env": "POSTGRES_URL"}}
            proxy = bench.pillion({"ask": {"connector": "db", "sql": scope}}, connectors=connectors)
            with httpx.Client(headers={"authorization": f"Bearer {TOKEN}"}, timeout=120, trust_env=False) as client:

                def timed(query):
                    by_hand = query.format_map({name: f"(SELECT * FROM {name} WHERE tenant_id = 1)" for name in TABLES})
                    asked = {"sql": query.format_map({name: name for name in TABLES})}
                    url = f"http://127.0.0.1:{proxy.port}/invoke/ask"
                    return median_ms(lambda: direct.execute(by_hand)), median_ms(
                        lambda: client.post(url, json=asked).raise_for_status()
                    )

                rows = [[name, *timed(query)] for name, query in QUERIES.items()]
        finally:
            direct.execute("DROP SCHEMA pillion_bench CASCADE")
    table(["median ms", "filtered by hand", "through Pillion"], rows)
