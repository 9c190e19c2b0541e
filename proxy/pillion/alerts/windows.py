"""What one agent did lately, as one alert measures it. A call costs the same however many came before."""

import time
from collections import OrderedDict, deque
from typing import NamedTuple

from pillion.policy.alerts import Alert, Metric

_SLICES = 50


class CallSummary(NamedTuple):
    failed: bool
    refused: bool
    names: dict[Metric, object]  # what it reached, for each measure of breadth


class Window:
    def __init__(self, alert: Alert) -> None:
        self.alert = alert
        self.quiet_until = 0.0
        self._slices: deque[list[float]] = deque()  # its start, its calls, and those that count
        self._calls = self._counted = 0.0
        self._names: OrderedDict[int, float] = OrderedDict()

    def add(self, summary: CallSummary) -> float:
        """Counts a call, and returns the measure that includes it."""
        metric, now = self.alert.metric, time.monotonic()
        since = now - self.alert.window
        if metric in summary.names:
            if (name := summary.names[metric]) is not None:
                self._names[hash(name)] = now
                self._names.move_to_end(hash(name))
            while self._names and next(iter(self._names.values())) < since:
                self._names.popitem(last=False)
            return len(self._names)
        while self._slices and self._slices[0][0] < since:
            _, calls, counted = self._slices.popleft()
            self._calls, self._counted = self._calls - calls, self._counted - counted
        if not self._slices or now - self._slices[-1][0] > self.alert.window / _SLICES:
            self._slices.append([now, 0, 0])
        counts = metric is Metric.CALLS or (summary.failed if metric.startswith("failure") else summary.refused)
        self._slices[-1][1] += 1
        self._slices[-1][2] += counts
        self._calls, self._counted = self._calls + 1, self._counted + counts
        if metric.endswith("_rate"):
            return self._counted / self._calls if self._calls >= self.alert.min_calls else 0
        return self._counted


class Windows:
    def __init__(self) -> None:
        self._by_agent: dict[str, dict[str, Window]] = {}

    def passed(self, alert: Alert, agent: str, summary: CallSummary) -> float | None:
        """Returns the measure, if this call takes it past the alert's mark. The alert is then quiet for a time."""
        windows = self._by_agent.setdefault(agent, {})
        window = windows.get(alert.name)
        if not window or (window.alert is not alert and not window.alert.is_equivalent_to(alert)):
            window = windows[alert.name] = Window(alert)
        window.alert = alert
        if window.quiet_until > time.monotonic() or (measure := window.add(summary)) <= alert.above:
            return None
        windows[alert.name] = Window(alert)
        windows[alert.name].quiet_until = time.monotonic() + (alert.degrade.lasts if alert.degrade else alert.window)
        return measure

    def forget(self, agent: str) -> None:
        self._by_agent.pop(agent, None)
