"""What Prometheus is told of calls. Labels come from the rules only, never from a call."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


class CallMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        labels = ("agent", "capability", "decision", "code")
        calls = Counter("pillion_calls", "Finished calls.", labels, registry=registry)
        seconds = Histogram(
            "pillion_call_seconds", "How long calls took.", ("capability",), buckets=_BUCKETS, registry=registry
        )
        self.withheld = Counter(
            "pillion_pinned_tools_withheld", "Sightings of a tool that has changed.", ("capability",), registry=registry
        )
        self.monitored = Counter(
            "pillion_would_refuse",
            "Calls that monitor mode let through.",
            ("agent", "capability", "code"),
            registry=registry,
        )
        self.alerts = Counter("pillion_alerts", "Alerts that fired.", ("alert", "agent"), registry=registry)
        self.tokens = Counter(
            "pillion_tokens", "Tokens that models used.", ("agent", "capability", "direction"), registry=registry
        )
        self._calls = cache(calls.labels)
        self._seconds = cache(seconds.labels)

    def count(self, agent: str, capability: str, decision: str, code: str, seconds: float) -> None:
        self._calls(agent, capability, decision, code).inc()
        self._seconds(capability).observe(seconds)
