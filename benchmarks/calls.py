"""Each kind of guarded call, beside the same call made without Pillion."""

import json

from benchmarks.proxies import order_rules
from benchmarks.rig import medians, rig, table

MCP_CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "order", "arguments": {"id": "%d"}}}
KINDS = {
    "a masked read": ("/orders/7", None),
    "an MCP call, masked": ("/mcp", json.dumps(MCP_CALL)),
    "forwarded SQL, filtered": ("/query", '{"sql": "SELECT id, total FROM orders WHERE id = %d"}'),
    "a write, on the ledger": ("/tickets", '{"order": %d}'),
}


def call_rules(bench):
    sql = {"field": "sql", "dialect": "postgres", "tables": ["orders"], "row_filter": {"orders": "owner = :name"}}
    return order_rules(bench) | {
        "order": {
            "match": {"url": f"{bench.plain}/mcp", "tool": "order"},
            "effect": "read",
            "mask": {"response": ["phone", "email"]},
        },
        "query": {"match": {"url": f"{bench.plain}/query"}, "sql": sql},
        "ticket": {"match": {"url": f"{bench.plain}/tickets"}, "approval": "none"},
    }


def main():
    with rig() as bench:
        ways = {"direct": None, "guarded": bench.pillion(call_rules(bench))}
        loads = medians(
            {
                (kind, way): bench.wrk(ways[way], bench.plain + path, body=body)
                for kind, (path, body) in KINDS.items()
                for way in ways
            }
        )
    table(["calls/s", *ways], [[kind, *(loads[kind, way].per_second for way in ways)] for kind in KINDS])
