"""Finds records, on a connection of its own, so that a search never holds up a commit."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pillion.audit.record import MIGRATIONS, Event, as_json, timestamp
from pillion.policy.schema import seconds
from pillion.storage.sqlite import reading

_CONDITIONS = {"since": "time >= ?", "until": "time <= ?"}


@dataclass(frozen=True)
class Search:
    agent: str | None = None
    capability: str | None = None
    decision: str | None = None
    code: str | None = None
    call_id: str | None = None
    task_id: str | None = None
    event: str | None = Event.CALL.value
    since: str | None = None
    until: str | None = None


def moment(text: str) -> str:
    """A time as people give it: ISO 8601 (UTC unless it says otherwise), or a duration before now."""
    with suppress(ValueError, OverflowError):
        return timestamp(datetime.now(UTC) - timedelta(seconds=seconds(text)))
    try:
        parsed = datetime.fromisoformat(text)
        return timestamp(parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise ValueError(
            f'"{text}" is not a time; write 2026-12-01, 2026-12-01T09:30Z, or 15m for that long ago'
        ) from None


def find(path: Path, search: Search, limit: int) -> list[dict[str, Any]]:
    """The newest `limit` records that fit, oldest first."""
    given = {
        name: value for name, value in asdict(search).items() if value is not None and (name, value) != ("event", "all")
    }
    where = " AND ".join(_CONDITIONS.get(name, f"{name} = ?") for name in given) or "1"
    with reading(path, len(MIGRATIONS)) as store:
        rows = store.execute(
            f"SELECT * FROM records WHERE {where} ORDER BY time DESC, seq DESC LIMIT ?", [*given.values(), limit]
        )
        return sorted((as_json(dict(row)) for row in rows), key=lambda record: record["seq"])
