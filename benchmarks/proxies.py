"""Pillion with identity, allowlist, a limit, masking and audit on, beside mitmproxy with no rules."""

from pathlib import Path

from benchmarks.rig import free_port, medians, rig, table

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


def main():
    with rig() as bench:
        proxies = {"Pillion": bench.pillion(order_rules(bench)), "mitmproxy": mitmproxy(bench)}
        plain, tls = bench.plain + "/orders/7", bench.tls + "/orders/7"
        runs = {"direct": bench.wrk(None, plain, connections=1)}
        for name, proxy in proxies.items():
            runs[name, "plain"], runs[name, "tls"] = bench.wrk(proxy, plain), bench.wrk(proxy, tls)
            runs[name, "alone"] = bench.wrk(proxy, plain, connections=1)
        loads = medians(runs)
        rows = [
            [
                name,
                loads[name, "plain"].per_second,
                loads[name, "tls"].per_second,
                loads[name, "alone"].median_us - loads["direct"].median_us,
                proxy.peak_mb,
            ]
            for name, proxy in proxies.items()
        ]
    ratios = [f"{ours / theirs:.2f}×" for ours, theirs in zip(rows[0][1:], rows[1][1:], strict=True)]
    table(
        ["", "calls/s, plain", "calls/s, TLS", "added latency, µs", "peak MB"],
        [*rows, ["Pillion / mitmproxy", *ratios]],
    )
