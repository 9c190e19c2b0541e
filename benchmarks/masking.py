"""What masking with every kind costs: on ordinary payloads, on awkward text, and to the calls beside a large body."""

import http.server
import json
import threading
import time
import timeit

import httpx

from benchmarks.proxies import order_rules
from benchmarks.rig import TOKEN, corpus, rig, table
from pillion.masking import styles
from pillion.masking.bodies import mask_body
from pillion.masking.finder import Finder
from pillion.masking.masker import Masker
from pillion.masking.spans import Kind
from pillion.wire.headers import MediaType

MASKER = Masker(Finder(tuple(Kind)), styles.partial)
AWKWARD = [
    "1",
    "1 ",
    "1-",
    "+1",
    "a@",
    "a@a.",
    "%31",
    "\\",
    "<a ",
    '"',
    "password=",
    "GB82",
    "sk-",
    "-----BEGIN PRIVATE KEY",
]


def megabytes_a_second(bodies):
    seconds = min(timeit.repeat(lambda: [mask_body(MASKER, body, MediaType()) for body in bodies], number=1, repeat=5))
    return f"{sum(map(len, bodies)) / 1e6 / seconds:.1f}"


def beside_a_large_body(large):
    """The seconds that one large answer takes, and those of each small call made meanwhile."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(large), large))

    with rig() as bench, http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        pillion = bench.pillion(order_rules(bench) | {"large": {"match": {"url": url}, "mask": {"response": "all"}}})
        threading.Thread(target=server.handle_request).start()
        with httpx.Client(proxy=f"http://bot:{TOKEN}@127.0.0.1:{pillion.port}", timeout=60) as client:
            client.get(bench.plain + "/orders/7")
            started, small = time.perf_counter(), []
            (slow := threading.Thread(target=lambda: client.get(url).raise_for_status())).start()
            while slow.is_alive():
                small.append(client.get(bench.plain + "/orders/7").raise_for_status().elapsed.total_seconds())
            return time.perf_counter() - started, sorted(small)


def main():
    bodies = [case["body"].encode() for case in corpus("mask/clean-dev.jsonl")]
    print(f"Clean payloads: {megabytes_a_second(bodies)} MB/s\n")
    rows = [
        [f"`{unit}`", *(megabytes_a_second([unit.encode() * (size // len(unit))]) for size in (50_000, 400_000))]
        for unit in AWKWARD
    ]
    table(["repeated", "MB/s at 50 KB", "MB/s at 400 KB"], rows)
    large = json.dumps([json.loads(body) for body in bodies] * 8).encode()
    seconds, small = beside_a_large_body(large)
    print(f"\nWhile {len(large) / 1e6:.0f} MB were masked in {seconds:.1f} s, {len(small)} small calls took", end=" ")
    print(f"{small[len(small) // 2] * 1000:.0f} ms at the median and {small[-1] * 1000:.0f} ms at most.")
