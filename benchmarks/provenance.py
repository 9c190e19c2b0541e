"""What checking destinations adds to a call, in a conversation with 10 and with 1,000 calls behind it."""

import asyncio
import statistics
import time

import aiohttp

from benchmarks.recorded_runs import Recordings
from benchmarks.rig import TOKEN, rig, table

PAIRS = 3000


async def measure(bench):
    async with Recordings().serving() as mail, aiohttp.ClientSession() as session:
        send = {
            "effect": "read",
            "params": {"to": {"type": "array"}},
        }  # as a read, so that no disk write hides the cost
        sidecar = bench.pillion(
            {
                "inbox": {
                    "match": {"url": f"{mail.origin}/inbox"},
                    "effect": "read",
                    "labels": "untrusted",
                    "trusted_fields": ["sender", "id"],
                },
                "plain": {"match": {"url": f"{bench.plain}/plain"}, **send},
                "checked": {"match": {"url": f"{bench.plain}/checked"}, **send, "destinations": "to"},
            },
            asserts=["conversation", "user"],
        )

        async def microseconds(url, headers, body=None):
            started = time.perf_counter()
            async with session.post(
                url, json=body, headers=headers, proxy=f"http://bot:{TOKEN}@127.0.0.1:{sidecar.port}"
            ) as response:
                assert response.status == 200, await response.text()
                await response.read()
            return (time.perf_counter() - started) * 1e6

        rows = []
        for length in 10, 1000:
            conversation, reads = {"pillion-conversation": str(length)}, []
            for n in range(length):
                mail.result = [
                    {"id": f"{n}-{m}", "sender": f"person{n}.{m}@mail.example", "body": f"Invoice {n}{m} is due."}
                    for m in range(10)
                ]
                said = f"Please look at message {n}, and tell colleague{n}@corp.example about https://wiki.example/{n}."
                reads.append(await microseconds(f"{mail.origin}/inbox", conversation | {"pillion-user-request": said}))
            last = length - 1  # the newest words, which a search reaches last
            body = {
                "to": ["person0.0@mail.example", f"colleague{last}@corp.example"],
                "text": f"See https://wiki.example/{last}.",
            }
            pairs = [
                [await microseconds(f"{bench.plain}/{path}", conversation, body) for path in ("plain", "checked")]
                for _ in range(PAIRS)
            ]
            plain, checked = map(statistics.median, zip(*pairs, strict=True))
            rows.append([f"{length:,}", plain, checked, checked - plain, statistics.median(reads)])
        return rows


def main():
    with rig() as bench:
        headings = ["Calls behind it", "Unchecked, µs", "Checked, µs", "Added, µs", "A read that adds to it, µs"]
        table(headings, asyncio.run(measure(bench)))
