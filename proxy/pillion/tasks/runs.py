"""One row for each run of a flow, however often it pauses and however often its agent asks for it."""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any

from pillion.storage.database import Database
from pillion.storage.files import StoreError
from pillion.storage.paging import Page, Where, page_of


class RunState(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    SUCCEEDED = "succeeded"
    REFUSED = "refused"
    FAILED = "failed"
    INTERRUPTED = "interrupted"  # its agent hung up, its sidecar stopped, or it could not go on after a pause


@dataclass(frozen=True, kw_only=True)
class Run:
    id: str  # the trace of its calls
    flow: str
    agent: str
    conversation: str | None
    end_user: str | None
    rules_version: str
    task_id: str | None
    state: str
    started: float
    updated: float
    deadline: float  # a run that still says it is running by then has been cut off
    steps: list[dict[str, Any]]
    at_node: str | None = None  # where it is, or where it stopped
    waits_for: str | None = None  # the task of its held call
    error: dict[str, str] | None = None  # masked


_COLUMNS = [each.name for each in fields(Run)]
_SAVE = f"""
    INSERT INTO flow_runs AS run ({", ".join(_COLUMNS)}) VALUES ({", ".join("?" * len(_COLUMNS))})
    ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _COLUMNS if name != "started")}
    WHERE excluded.updated >= run.updated
"""
_ITS_TASK = "SELECT {} FROM tasks AS task WHERE task.id = run.task_id"
_SETTLE = f"""
    UPDATE flow_runs AS run SET state = 'interrupted', error = ({_ITS_TASK.format("error")})
    WHERE state = 'running' AND deadline < ?
        OR state = 'paused' AND NOT EXISTS ({_ITS_TASK.format("1")} AND task.state IN ('pending', 'running'))
"""
_SEARCHED = ("id", "flow", "agent", "conversation", "end_user", "error")


class RunStore:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    async def save(self, run: Run) -> None:
        """Stores a run's progress. A run does not depend on this row, and so goes on if it cannot be written."""
        values = vars(run) | {"steps": json.dumps(run.steps), "error": run.error and json.dumps(run.error)}
        with suppress(StoreError):
            await self._execute(_SAVE, list(values.values()))

    async def page(self, where: Where, words: str | None, limit: int, after: str | None, now: float) -> Page[Run]:
        await self._execute(_SETTLE, [now])
        where, order = where.finding(words, _SEARCHED), {"started": float, "id": str}
        rows, total, following = await page_of(self._execute, "*", "flow_runs", where, order, limit, after)
        return Page(list(map(_run, rows)), total, following)

    async def by_id(self, run_id: str, agents: Collection[str] | None, now: float) -> Run | None:
        where = Where().equal(id=run_id).among("agent", agents)
        return next(iter((await self.page(where, None, 1, None, now)).items), None) if run_id.isalnum() else None

    async def forget(self, before: float) -> None:
        old = "SELECT id FROM flow_runs WHERE started < ?1 AND updated < ?1 LIMIT 5000"
        await self._execute(f"DELETE FROM flow_runs WHERE id IN ({old})", [before])


def _run(row: Any) -> Run:
    return Run(**dict(row) | {"steps": json.loads(row["steps"]), "error": json.loads(row["error"] or "null")})
