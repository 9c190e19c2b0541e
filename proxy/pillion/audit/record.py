"""What one audit record holds, and the tables that keep it."""

import json
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple


class Event(StrEnum):
    CALL = "call"
    INTENT = "intent"
    OPEN = "open"
    OPERATOR = "operator"


class Record(NamedTuple):
    """The columns other than `seq` and `hash`. The hash covers them in this order."""

    time: str
    instance: str
    event: str
    call_id: str
    task_id: str | None = None
    agent: str | None = None
    operator: str | None = None
    capability: str | None = None
    method: str | None = None
    url: str | None = None
    decision: str | None = None
    code: str | None = None
    status: int | None = None
    duration_ms: float | None = None
    request: str | None = None
    rules_version: str | None = None
    rule: str | None = None
    detail: str | None = None
    notes: str | None = None  # a JSON object
    conversation: str | None = None
    user: str | None = None


FILE_NAME = "audit.db"
MIGRATIONS = (
    """
    CREATE TABLE records (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT NOT NULL, instance TEXT NOT NULL, event TEXT NOT NULL,
        call_id TEXT NOT NULL, task_id TEXT, agent TEXT, operator TEXT, capability TEXT, method TEXT, url TEXT,
        decision TEXT, code TEXT, status INTEGER, duration_ms REAL, request TEXT, rules_version TEXT, rule TEXT,
        detail TEXT, notes TEXT, hash TEXT NOT NULL
    );
    CREATE INDEX records_by_time ON records (time, event, decision);
    CREATE INDEX records_by_agent ON records (agent, time, event, decision);
    CREATE INDEX records_by_operator ON records (time) WHERE operator IS NOT NULL;
    CREATE TABLE checkpoints (
        id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, seq INTEGER NOT NULL, hash TEXT NOT NULL,
        time TEXT NOT NULL, signature TEXT NOT NULL
    );
    CREATE TABLE exported (record INTEGER NOT NULL, checkpoint INTEGER NOT NULL);
    INSERT INTO exported VALUES (0, 0)
    """,
    """
    ALTER TABLE records ADD COLUMN conversation TEXT;
    ALTER TABLE records ADD COLUMN user TEXT;
    CREATE INDEX records_by_conversation ON records (conversation, time) WHERE conversation IS NOT NULL;
    CREATE INDEX records_by_user ON records (user, time) WHERE user IS NOT NULL
    """,
    """
    CREATE INDEX records_by_call ON records (call_id);
    CREATE INDEX records_by_task ON records (task_id) WHERE task_id IS NOT NULL
    """,
)


def timestamp(moment: datetime | None = None) -> str:
    """Formats a time as UTC to the millisecond, in a form that sorts as text."""
    if moment:
        return moment.astimezone(UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
    second, millisecond = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_to_the_second(second)}.{millisecond:03}Z"


def timestamp_at(seconds: float) -> str:
    return timestamp(datetime.fromtimestamp(seconds, UTC))


@lru_cache(maxsize=1)
def _to_the_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def as_json(row: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **row,
        "conversation": row.get("conversation"),
        "user": row.get("user"),
        "notes": json.loads(row["notes"] or "{}"),
    }
