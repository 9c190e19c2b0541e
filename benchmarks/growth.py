"""What size costs: many capabilities, a million audit records, 100,000 tasks; and searching while calls go on."""

import sqlite3
import statistics
import threading
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx

from benchmarks.proxies import order_rules
from benchmarks.rig import OPERATOR_TOKEN, medians, rig, table
from pillion.audit.record import timestamp

RECORDS, TASKS = 1_000_000, 100_000
ROUNDS = 25  # many short ones, since the differences sought are smaller than a shared machine's drift
SEARCHES = {
    "by agent and time": "/audit?agent=bot-7&since=5d&until=4d",
    "its chart": "/audit/chart?agent=bot-7&since=7d",
    "a chart of everything": "/audit/chart?since=7d",
    "by a capability that never occurs": "/audit?capability=none",
}


def fill(data):
    start, step = datetime.now(UTC) - timedelta(days=7), timedelta(days=7) / RECORDS
    with closing(sqlite3.connect(data / "audit.db")) as audit, audit:
        audit.executemany(
            "INSERT INTO records (time, instance, event, call_id, agent, capability, method, url, decision, hash) "
            "VALUES (?1, 'bench', 'call', ?2, ?3, 'order', 'GET', 'https://shop.example/orders/7', 'allow', ?2 || ?2)",
            ((timestamp(start + n * step), f"{n:032}", f"bot-{n % 20}") for n in range(RECORDS)),
        )
    with closing(sqlite3.connect(data / "tasks.db")) as tasks, tasks:
        tasks.executemany(
            "INSERT INTO tasks (id, agent, subject, capability, method, url, target, fingerprint, upstream_key, state, is_read, "
            "attempts, given, approver_roles, approvers, created, sent, callbacks, keep_until) VALUES (hex(randomblob(12)), "
            "'bot', '', 'ticket', 'POST', '', '', hex(randomblob(32)), '', 'succeeded', 0, 1, 1, '', '', ?1, ?1, 0, ?1 + 86400)",
            [(time.time(),)] * TASKS,
        )


def main():
    with rig() as bench:
        rules = order_rules(bench) | {"ticket": {"match": {"url": f"{bench.plain}/tickets"}, "approval": "none"}}

        def more(count):
            return rules | {
                f"c{n}": {"match": {"url": f"{bench.plain}/orders/{{id}}/part{n}"}} for n in range(count - len(rules))
            }

        bench.pillion(more(10), "full").stop()
        fill(bench.folder / "full" / ".pillion")
        small, wide, full = (bench.pillion(more(n), name) for n, name in ((10, "small"), (1000, "wide"), (10, "full")))
        admin = httpx.Client(
            base_url=full.admin, headers={"authorization": f"Bearer {OPERATOR_TOKEN}"}, trust_env=False
        )

        def read(proxy):
            return bench.wrk(proxy, bench.plain + "/orders/7", seconds=1)

        def write(proxy):
            return bench.wrk(proxy, bench.plain + "/tickets", body='{"order": %d}', seconds=1)

        def while_searching():
            done = threading.Event()

            def search():
                while not done.wait(0.5):
                    admin.get(SEARCHES["by agent and time"]).raise_for_status()

            threading.Thread(target=search).start()
            try:
                return read(full)()
            finally:
                done.set()

        reads = {
            "1,000 capabilities": read(wide),
            "a million records": read(full),
            "the same, searched twice a second": while_searching,
        }
        loads = medians(
            {"reads": read(small), **reads, "writes": write(small), "100,000 tasks (writes)": write(full)}, ROUNDS
        )
        rows = [
            (name, loads["reads" if name in reads else "writes"].per_second, load.per_second)
            for name, load in loads.items()
            if name not in ("reads", "writes")
        ]
        table(
            ["calls/s", "with ten capabilities and empty stores", "with this", "change"],
            [[*row, f"{row[2] / row[1] - 1:+.0%}"] for row in rows],
        )
        print()
        took = {
            name: statistics.median(admin.get(route).raise_for_status().elapsed.total_seconds() for _ in range(5))
            for name, route in SEARCHES.items()
        }
        table(["searching a million records", "ms"], [[name, seconds * 1000] for name, seconds in took.items()])
