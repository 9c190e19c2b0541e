"""What the running sidecar hands to the admin API."""

from collections.abc import Callable
from dataclasses import dataclass

from prometheus_client import CollectorRegistry

from pillion.pipeline import Pipeline
from pillion.storage.paging import Query
from pillion.tasks.task import Task


@dataclass(slots=True)
class RulesState:
    loaded_at: str
    error: str | None = None  # why the files on disk are not the ones in force
    restart_needed: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Context:
    current: Callable[[], Pipeline]
    rules: RulesState
    registry: CollectorRegistry
    dispatch: Callable[[Task], None]
    records: Query
    is_draining: Callable[[], bool]
