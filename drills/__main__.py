"""`python -m drills [--quick] [NAME…]` puts real sidecars through faults, and prints what held. See docs/drills.md."""

import importlib
import os
import resource
import sys

import uvloop

from drills.stage import stage
from tests.support.sidecar import ENVIRONMENT

DRILLS = ("crashes", "stores", "fleet", "upstreams", "clients", "limits", "greed", "size", "leaks", "soak")


async def main(names, is_quick):
    print("| Drill | What must hold | Seen | Held |\n| --- | --- | --- | --- |")
    failed = 0
    for name in names:
        async with stage(is_quick) as on:
            async for claim, seen, held in importlib.import_module(f"drills.{name}").drill(on):
                print(f"| {name} | {claim} | {seen} | {'yes' if held else 'NO'} |", flush=True)
                failed += not held
    return failed


os.environ |= ENVIRONMENT
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
sys.exit(bool(uvloop.run(main([each for each in sys.argv[1:] if each != "--quick"] or DRILLS, "--quick" in sys.argv))))
