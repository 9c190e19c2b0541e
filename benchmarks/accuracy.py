"""What the detectors find in the masking corpora, beside Presidio if presidio-analyzer is installed."""

from collections import Counter
from dataclasses import dataclass, field
from importlib.util import find_spec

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


def presidio():
    """Its pattern recognizers for the same kinds, with every result taken. They need no language model."""
    import tldextract
    from presidio_analyzer import predefined_recognizers

    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=())  # its own copy of the list, not a download
    names = "Phone", "Email", "CreditCard", "Iban", "UsSsn"
    recognizers = [getattr(predefined_recognizers, f"{name}Recognizer")() for name in names]
    return lambda text: [
        (found.start, found.end) for each in recognizers for found in each.analyze(text, each.supported_entities, None)
    ]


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
    results = {"Pillion": figures(pillion())} | (
        {"Presidio": figures(presidio())} if find_spec("presidio_analyzer") else {}
    )
    table(["", *results], [[name, *(result[name] for result in results.values())] for name in results["Pillion"]])
