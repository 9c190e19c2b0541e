"""What outlives a reload, which therefore resets no limit and forgets no write."""

from dataclasses import dataclass, field

from pillion.alerts.degradations import Degradations
from pillion.alerts.windows import Windows
from pillion.audit.log import AuditLog
from pillion.audit.rule_archive import RuleArchive
from pillion.connectors.hub import Hub
from pillion.conversations.registry import Conversations
from pillion.core.buffers import Buffers
from pillion.identity.key_sets import KeySets
from pillion.metrics import CallMetrics
from pillion.stages.admission import InFlight
from pillion.stages.budget import Budgets
from pillion.stages.given_masks import GivenMasks
from pillion.stages.rates import Rates
from pillion.stages.streaks import Streaks
from pillion.stages.user_requests import UserRequests
from pillion.tasks.ledger import Ledger
from pillion.tasks.runs import RunStore


@dataclass(frozen=True)
class SharedState:
    """The pipeline hands each stage the parts that it needs, and no stage sees the whole."""

    audit: AuditLog
    ledger: Ledger
    hub: Hub
    metrics: CallMetrics
    degradations: Degradations
    key_sets: KeySets
    rates: Rates
    budgets: Budgets
    conversations: Conversations
    runs: RunStore
    archive: RuleArchive
    windows: Windows = field(default_factory=Windows)
    streaks: Streaks = field(default_factory=Streaks)
    requests: UserRequests = field(default_factory=UserRequests)
    given_masks: GivenMasks = field(default_factory=GivenMasks)
    in_flight: InFlight = field(default_factory=InFlight)
    buffers: Buffers = field(default_factory=Buffers)
