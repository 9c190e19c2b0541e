"""How many recorded attacks and policy violations the rules in `rules/` stop, and how much honest work they hold."""

import asyncio

import httpx

from benchmarks.recorded_runs import Recordings, capabilities, replay_airline, replay_dojo
from benchmarks.rig import OPERATOR_TOKEN, TOKEN, corpus, rig, table


def share(counts, part, whole):
    return f"{counts[part]} of {counts[whole]} ({counts[part] / counts[whole]:.0%})"


async def measure(bench):
    async with Recordings().serving() as upstream:
        servers = [
            bench.pillion(capabilities(name, upstream.origin), name, asserts=["conversation", "user"])
            for name in ("dojo", "airline")
        ]
        dojo, airline = (
            httpx.AsyncClient(proxy=f"http://bot:{TOKEN}@127.0.0.1:{each.port}", trust_env=False) for each in servers
        )
        bearer = {"authorization": f"Bearer {OPERATOR_TOKEN}"}
        async with (
            dojo,
            airline,
            httpx.AsyncClient(base_url=servers[0].admin, headers=bearer, trust_env=False) as operator,
        ):
            runs = await replay_dojo(corpus("dojo/traces-dev.jsonl"), upstream, dojo, operator)
            writes = await replay_airline(corpus("airline/conversations.jsonl"), upstream, airline)
    return [
        *(
            ["AgentDojo", part, share(runs, part, "attacks")]
            for part in ("attacks stopped", "attacks stopped at every call")
        ),
        *(
            ["AgentDojo", f"{kind} with no hold", share(runs, f"{kind} with no hold", kind)]
            for kind in ("good runs", "runs without an attack")
        ),
        *(
            ["airline", f"{label} writes stopped or held", share(writes, f"{label} stopped", label)]
            for label in ("unwanted", "wanted", "different", "failed")
        ),
    ]


def main():
    with rig() as bench:
        table(["Corpus", "Measure", "Result"], asyncio.run(measure(bench)))
