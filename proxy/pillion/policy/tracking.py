"""Works out what must be remembered of an agent's conversations: only what one of its rules reads."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from pillion.policy.capability import Capability


@dataclass(frozen=True)
class Tracking:
    is_on: bool
    words: bool
    trust: bool
    echoes: bool  # what the agent writes, so that it is not trusted when it comes back
    sources: bool  # where values first appeared, for approvers
    calls: Mapping[str, frozenset[str]]  # each capability that `seen` names, with the parts of its calls that are read


def with_fact_sources(held: Iterable[Capability], known: Mapping[str, Capability]) -> Iterator[Capability]:
    pending, found = list(held), set[str]()
    for capability in pending:
        if capability.name not in found:
            found.add(capability.name)
            pending += filter(None, (known.get(fact.capability) for fact in capability.facts.values()))
            yield capability


def tracking_for(held: Iterable[Capability], known: Mapping[str, Capability]) -> Tracking:
    rules = list(with_fact_sources(held, known))
    expressions = [expression for rule in rules for expression in rule.expressions]
    functions = {name for expression in expressions for name in expression.functions}
    has_destinations = any(rule.destinations is not None for rule in rules)
    calls: dict[str, frozenset[str]] = {}
    for expression in expressions:
        for name in expression.seen:
            parts = expression.references.other_keys & {"args", "result"}
            calls[name] = calls.get(name, frozenset()) | parts
    words = bool(functions - {"seen"}) or any(rule.may_hold_reads for rule in rules)
    is_on = words or any(rule.labels or rule.reads_conversation for rule in rules)
    trust = has_destinations or "trusted" in functions
    return Tracking(is_on, words, trust, trust and any(rule.trusted_fields for rule in rules), has_destinations, calls)
