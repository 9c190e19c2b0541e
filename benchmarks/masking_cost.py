"""The sidecar's CPU time for a masked call, beside the same call unmasked."""

import http.server
import json
import statistics
import threading
import time
from itertools import count
from pathlib import Path

import httpx

from benchmarks.rig import ROUNDS, TOKEN, rig, table

WORDS = "Order {n} was packed on the third floor, and the customer asked whether it could arrive before Friday. "
DELTAS, PATTERNS = 500, 500


class Model(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        request = self.rfile.read(int(self.headers["content-length"]))
        if b'"stream"' in request[:20]:
            return self.stream()
        body = b'{"choices": [{"message": {"content": "Yes."}}], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}'
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
        return self.wfile.write(head + body)

    def stream(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
        for word in (WORDS.format(n=17) * 30).split()[:DELTAS]:
            choice = {"index": 0, "delta": {"content": f" {word}"}, "finish_reason": None}
            event = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
            time.sleep(0.004)
        self.wfile.write(b"data: [DONE]\n\n")
        self.close_connection = True


def cpu_seconds(server):
    threads = Path(f"/proc/{server.process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def chat_turns():
    messages = []
    for n in count():
        text = WORDS.format(n=n) * 18 + f"Call 138 0013 {n % 10000:04}." * (n % 10 == 0)
        messages = [*messages[-103:], {"role": ("user", "assistant")[n % 2], "content": text}]
        if n > 104 and n % 2 == 0:
            yield {"model": "m", "messages": messages}


def costs(servers, send, calls):
    """Each server's median CPU microseconds for one call. They take turns, so that noise falls on both alike."""
    found = [[] for _ in servers]
    for _ in range(ROUNDS):
        for server, results in zip(servers, found, strict=True):
            with httpx.Client(proxy=f"http://bot:{TOKEN}@127.0.0.1:{server.port}") as client:
                send(client).raise_for_status()
                before = cpu_seconds(server)
                for _ in range(calls):
                    send(client).raise_for_status()
                results.append((cpu_seconds(server) - before) / calls * 1e6)
    without, with_it = map(statistics.median, found)
    return without, with_it, f"{with_it / without:.2f}"


def main():
    with rig() as bench, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        url, order = f"http://127.0.0.1:{model.server_port}/v1/chat/completions", f"{bench.plain}/orders/7"
        read, turns = {"order": {"match": {"url": order}}}, chat_turns()
        unrelated = {
            f"other_{n}": {
                "match": {"url": f"http://other.example/{n}"},
                "mask": {"patterns": {f"p{n}": rf"ID{n}-\d{{6}}"}},
            }
            for n in range(PATTERNS)
        }
        plain, for_requests, for_responses = (
            bench.pillion(read | {"chat": {"match": {"url": url}, "effect": "read", **mask}}, name=f"chat-{n}")
            for n, mask in enumerate(({}, {"mask": {"request": "all"}}, {"mask": {"response": "all"}}))
        )
        crowded = bench.pillion(read | unrelated, name="crowded")
        rows = {
            "a 200 KB chat request, two new messages a turn": costs(
                (plain, for_requests), lambda client: client.post(url, json=next(turns)), 100
            ),
            f"a stream of {DELTAS} deltas, 4 ms apart": costs(
                (plain, for_responses), lambda client: client.post(url, json={"stream": True, "messages": []}), 1
            ),
            f"a read, with {PATTERNS} patterns on other rules": costs(
                (plain, crowded), lambda client: client.get(order), 500
            ),
        }
        model.shutdown()
    table(["CPU µs a call", "without", "with", "ratio"], [[name, *row] for name, row in rows.items()])
