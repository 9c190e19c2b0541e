"""Pillion with identity, allowlist, a limit, masking and audit on, beside mitmproxy and squid with no rules."""

import http.client
import os
import statistics
import time
from contextlib import closing
from pathlib import Path

from benchmarks.chart import chart
from benchmarks.rig import TOKEN, free_port, medians, program, rig, table

MITMDUMP = Path(__file__).parent / ".peers" / "bin" / "mitmdump"


def order_rules(bench):
    mask = {"response": ["phone", "email"]}
    origins = {"plain": bench.plain, "tls": bench.tls}
    return {
        name: {"match": {"method": "GET", "url": url + "/orders/{id}"}, "mask": mask} for name, url in origins.items()
    }


def mitmproxy(bench):
    settings = f"--set=confdir={bench.folder}/mitm", f"--set=ssl_verify_upstream_trusted_ca={bench.ca}"
    return bench.start(
        [MITMDUMP, "-q", "--listen-host=127.0.0.1", f"--listen-port={(port := free_port())}", *settings], port
    )


def squid(bench):
    """It only relays a tunnel, so it has no figure for TLS."""
    port, config = free_port(), bench.folder / "squid.conf"
    lines = [
        f"http_port 127.0.0.1:{port}",
        "http_access allow all",
        "cache deny all",
        "access_log none",
        "cache_log /dev/null",
    ]
    config.write_text("\n".join([*lines, "pid_filename none", "shutdown_lifetime 0 seconds", "pinger_enable off", ""]))
    bench.folder.chmod(0o755)
    return bench.start([program("squid"), "-N", "-f", config, "-n", f"bench{port}"], port)


def ready_ms(start, url):
    """From the command to the first answer through it."""
    started, server = time.perf_counter(), start()
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as client:
        client.request("GET", url, headers={"Proxy-Authorization": f"Bearer {TOKEN}"})
        assert client.getresponse().status == 200
    took = time.perf_counter() - started
    server.stop()
    return took * 1000


def main():
    with rig() as bench:
        starts = {
            "Pillion": lambda: bench.pillion(order_rules(bench)),
            "mitmproxy": lambda: mitmproxy(bench),
            "squid": lambda: squid(bench),
        }
        rounds = [
            {name: ready_ms(start, bench.plain + "/orders/7") for name, start in starts.items()} for _ in range(7)
        ]
        ready = {name: statistics.median(each[name] for each in rounds) for name in starts}
        proxies = {name: start() for name, start in starts.items()}
        plain, tls = bench.plain + "/orders/7", bench.tls + "/orders/7"
        runs = {"direct": bench.wrk(None, plain, connections=1)}
        for name, proxy in proxies.items():
            runs |= {(name, "plain"): bench.wrk(proxy, plain), (name, "alone"): bench.wrk(proxy, plain, connections=1)}
            runs |= {(name, "tls"): bench.wrk(proxy, tls)} if name != "squid" else {}
        loads = medians(runs)
        rows = [
            [
                name,
                loads[name, "plain"].per_second,
                loads[name, "tls"].per_second if (name, "tls") in loads else "",
                loads[name, "alone"].median_us - loads["direct"].median_us,
                proxy.peak_mb,
                ready[name],
            ]
            for name, proxy in proxies.items()
        ]
    ratios = [f"{ours / theirs:.2f}×" for ours, theirs in zip(rows[0][1:], rows[1][1:], strict=True)]
    headings = ["", "calls/s, plain", "calls/s, TLS", "added latency, µs", "peak MB", "ready, ms"]
    table(headings, [*rows, ["Pillion / mitmproxy", *ratios]])
    if path := os.environ.get("BENCH_CHART"):
        Path(path).write_text(chart(headings[:-1], rows))
