"""What the running sidecar hands to the admin API."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry

from pillion.pipeline import Pipeline
from pillion.policy.rules import Operator
from pillion.storage.paging import Query
from pillion.tasks.task import Task


@dataclass(slots=True)
class RulesState:
    loaded_at: str
    errors: dict[str, str] = field(default_factory=dict)  # by team: why its newest files are not the ones in force
    restart_needed: tuple[str, ...] = ()


def error_for(operator: Operator, errors: Mapping[str, str]) -> str | None:
    return errors.get(operator.team) if operator.team else "\n".join(errors.values()) or None


@dataclass(frozen=True, slots=True)
class Context:
    current: Callable[[], Pipeline]
    rules: RulesState
    registry: CollectorRegistry
    dispatch: Callable[[Task], None]
    records: Query
    is_draining: Callable[[], bool]
