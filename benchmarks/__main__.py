"""`python -m benchmarks [NAME…]` prints each benchmark's table. docs/performance.md has the method."""

import importlib
import sys

for name in sys.argv[1:] or (
    "proxies",
    "calls",
    "queries",
    "row_filter",
    "postgres",
    "growth",
    "console",
    "fleet",
    "masking",
    "masking_cost",
    "accuracy",
    "false_masks",
    "context",
    "provenance",
    "libraries",
    "regression",
):
    print(f"\n## {name}\n", flush=True)
    importlib.import_module(f"benchmarks.{name}").main()
