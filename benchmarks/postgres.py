"""pgbench through the PostgreSQL listener, beside a direct connection and PgBouncer. Needs POSTGRES_URL."""

import os
import re
import subprocess
import time
from urllib.parse import urlsplit

import psycopg

from benchmarks.rig import SECONDS, TOKEN, free_port, program, rig, table

SET_UP = "CREATE TABLE pillion_bench AS SELECT n AS aid, 0 AS abalance, md5(n::text) AS note FROM generate_series(1, 1000000) n"
SCRIPT = "\\set aid random(1, 1000000)\nSELECT abalance FROM pillion_bench WHERE aid = :aid;\n"  # as that of pgbench -S


def per_second(url, mode, script):
    command = [program("pgbench"), "-n", "-c8", f"-T{SECONDS}", f"-M{mode}", f"-f{script}", url]
    return float(re.search(r"tps = ([\d.]+)", subprocess.check_output(command, text=True))[1])


def pgbouncer(bench, direct):
    target, port = urlsplit(direct), free_port()
    (config := bench.folder / "pgbouncer.ini").write_text(
        f"[databases]\ndb = host={target.hostname} port={target.port} dbname={target.path[1:]} user={target.username}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nauth_type = any\nunix_socket_dir =\n"
    )
    as_user = ["-u", "nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
    bench.start([program("pgbouncer"), *as_user, config], port)
    return f"postgresql://bot@127.0.0.1:{port}/db"


def main():
    direct, port = os.environ["POSTGRES_URL"], free_port()
    with psycopg.connect(direct, autocommit=True) as connection, rig() as bench:
        connection.execute(f"{SET_UP}; ALTER TABLE pillion_bench ADD PRIMARY KEY (aid)")
        try:
            proxy = bench.pillion(
                {"ask": {"connector": "db", "sql": {"tables": ["pillion_bench"]}}},
                connectors={"db": {"type": "postgres", "url_env": "POSTGRES_URL"}},
                postgres={"listen": f"127.0.0.1:{port}"},
            )
            time.sleep(1)  # this listener opens just after the one that the rig waits for
            guarded, script = f"postgresql://bot:{TOKEN}@127.0.0.1:{port}/db", bench.folder / "select.sql"
            script.write_text(SCRIPT)
            urls = direct, pgbouncer(bench, direct), guarded
            rates = {mode: [per_second(url, mode, script) for url in urls] for mode in ("prepared", "simple")}
            before, started = proxy.peak_mb, time.perf_counter()
            with psycopg.connect(guarded) as client:
                count = len(client.execute("SELECT * FROM pillion_bench").fetchall())
            seconds, growth = time.perf_counter() - started, proxy.peak_mb - before
        finally:
            connection.execute("DROP TABLE pillion_bench")
    table(
        ["8 clients, statements/s", "direct", "PgBouncer", "guarded", "share"],
        [[m, *r, f"{r[2] / r[0]:.1%}"] for m, r in rates.items()],
    )
    print(f"\n{count:,} rows took {seconds:.1f} s, and {growth:.0f} MB more memory.")
