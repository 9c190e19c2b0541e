"""This checkout beside another commit (`AGAINST`, by default the one before), in alternating runs."""

import compileall
import os
import subprocess

from benchmarks.calls import KINDS, call_rules
from benchmarks.rig import medians, rig, table


def main():
    commit = os.environ.get("AGAINST", "HEAD~")
    with rig() as bench:
        (other := bench.folder / "other").mkdir()
        subprocess.run(
            ["tar", "-xC", other], input=subprocess.check_output(["git", "archive", commit, "proxy"]), check=True
        )
        compileall.compile_dir(other, quiet=2)
        sidecars = {
            commit: bench.pillion(call_rules(bench), "before", {"PYTHONPATH": str(other / "proxy")}),
            "now": bench.pillion(call_rules(bench)),
        }
        loads = medians(
            {
                (kind, name): bench.wrk(each, bench.plain + path, body=body)
                for kind, (path, body) in KINDS.items()
                for name, each in sidecars.items()
            }
        )
        peaks = [each.peak_mb for each in sidecars.values()]
    rates = {kind: [loads[kind, name].per_second for name in sidecars] for kind in KINDS}
    table(
        ["calls/s", *sidecars, "change"],
        [
            [name, before, now, f"{now / before - 1:+.0%}"]
            for name, (before, now) in (rates | {"peak MB": peaks}).items()
        ],
    )
