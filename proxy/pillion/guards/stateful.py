"""What guards share that must remember or do I/O. `check` and `explain` skip them, and say so."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pillion.alerts.degradations import Degradations
from pillion.alerts.notifications import Notifications
from pillion.alerts.windows import Windows
from pillion.audit.log import AuditLog
from pillion.audit.recorder import Recorder
from pillion.connectors.hub import Hub
from pillion.guards.guard import Guard, GuardContext, Handler
from pillion.guards.metrics import CallMetrics
from pillion.guards.rates import Rates
from pillion.guards.requests import UserRequests
from pillion.guards.streaks import Streaks
from pillion.identity.key_sets import KeySets
from pillion.policy.secrets import Secrets
from pillion.refusal import Code, Refusal
from pillion.tasks.ledger import Ledger
from pillion.tasks.spending import Spending


@dataclass(slots=True)
class Lasting:
    """Outlives a reload, which therefore resets no limit and forgets no write."""

    audit: AuditLog
    ledger: Ledger
    hub: Hub
    metrics: CallMetrics
    degradations: Degradations
    key_sets: KeySets
    rates: Rates
    budgets: Callable[[str, float], Spending]  # by account and window
    windows: Windows = field(default_factory=Windows)
    streaks: Streaks = field(default_factory=Streaks)
    requests: UserRequests = field(default_factory=UserRequests)
    calls_in_flight: int = 0


@dataclass(frozen=True, slots=True)
class Services:
    lasting: Lasting
    recorder: Recorder
    secrets: Secrets
    notices: Notifications


class StatefulGuard(Guard):
    def __init__(self, setting: GuardContext, onward: Handler, services: Services) -> None:
        super().__init__(setting, onward)
        self._services = services
        self._lasting = services.lasting


def unsent_for_want_of_a_store() -> Refusal:
    """For a guard that is about to send. Of a bare `StoreError` the ledger must assume that the write went out."""
    detail = "Nothing was sent: Pillion cannot keep its records. Make the same call again later."
    return Refusal(Code.STORE_UNAVAILABLE, detail, retry_after=5)
