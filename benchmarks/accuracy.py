"""What the detectors find in the masking corpora."""

from collections import Counter
from dataclasses import dataclass, field

from benchmarks.rig import corpus, table
from pillion.masking.finder import Finder
from pillion.masking.spans import Kind


@dataclass
class Score:
    values: Counter = field(default_factory=Counter)
    hidden: Counter = field(default_factory=Counter)
    look_alikes: int = 0
    touched: int = 0


def score(find, cases):
    """A value is hidden if spans cover all of it. A case with nothing to hide must get no span at all."""
    result = Score()
    for case in cases:
        covered = {offset for start, end in find(case["text"]) for offset in range(start, end)}
        for item in case["hide"]:
            start = case["text"].index(item["value"])
            result.values[item["kind"]] += 1
            result.hidden[item["kind"]] += covered.issuperset(range(start, start + len(item["value"])))
        result.look_alikes += not case["hide"]
        result.touched += bool(covered and not case["hide"])
    return result


def pillion():
    finder = Finder(tuple(Kind))
    return lambda text: [(span.start, span.end) for span in finder.find(text)]


def figures(find):
    typed, public = (score(find, corpus(f"mask/{name}-dev.jsonl")) for name in ("typed", "public"))
    bodies = [case["body"] for case in corpus("mask/clean-dev.jsonl")]
    megabytes = sum(len(body.encode()) for body in bodies) / 1e6
    return {
        "typed values hidden": f"{typed.hidden.total()} of {typed.values.total()}",
        "look-alikes touched": f"{typed.touched} of {typed.look_alikes}",
        **{f"public set: {kind}": f"{public.hidden[kind]} of {count}" for kind, count in sorted(public.values.items())},
        "false masks per MB": f"{sum(len(find(body)) for body in bodies) / megabytes:.1f}",
    }


def main():
    table(["", "Pillion"], figures(pillion()).items())
