"""Finds records, on a connection of its own, so that a search never holds up a commit."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

from pillion.audit.record import MIGRATIONS, Event, as_json, timestamp
from pillion.policy.schema import seconds
from pillion.storage.sqlite import reading

Query = Callable[[str, Sequence[object]], Awaitable[Sequence[Mapping[str, Any]]]]  # runs SQL on a table `records`

_CONDITIONS = {
    "since": "time >= ?",
    "until": "time <= ?",
    "before": "time < ?",
    "operator": "operator LIKE ?",
    "instance": "instance || '~' LIKE ? || '~%'",  # with any suffix that a restore gave it
    "trace": """notes LIKE '%"trace": "' || ? || '"%'""",
}
_SPECIAL = {("event", "all"): "1 = 1", ("decision", "would_refuse"): """notes LIKE '%"would_refuse"%'"""}
_BARS = 48


@dataclass(frozen=True)
class Search:
    agent: str | None = None
    capability: str | None = None
    decision: str | None = None
    code: str | None = None
    call_id: str | None = None
    task_id: str | None = None
    trace: str | None = None
    operator: str | None = None
    instance: str | None = None
    event: str | None = Event.CALL.value
    since: str | None = None
    until: str | None = None
    before: str | None = None
    # Each has the stored forms of one id. Without any, it finds the records that have no id.
    conversation: tuple[str, ...] | None = None
    user: tuple[str, ...] | None = None

    def where(self) -> tuple[str, list[object]]:
        conditions = ["operator IS NOT NULL"] if self.event == Event.OPERATOR else []  # which has an index
        values: list[object] = []
        for name, value in asdict(self).items():
            if isinstance(value, tuple):
                conditions.append(f'"{name}" IN ({", ".join("?" * len(value))})' if value else f'"{name}" IS NULL')
                values += value
            elif special := _SPECIAL.get((name, value)):
                conditions.append(special)
            elif value is not None:
                conditions.append(_CONDITIONS.get(name, f"{name} = ?"))
                values.append(value)
        return " AND ".join(conditions) or "1 = 1", values


def moment(text: str) -> str:
    """Parses a time as people give it: ISO 8601 (UTC unless it says otherwise), or a duration before now."""
    with suppress(ValueError, OverflowError):
        return timestamp(datetime.now(UTC) - timedelta(seconds=seconds(text)))
    try:
        parsed = datetime.fromisoformat(text)
        return timestamp(parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise ValueError(
            f'"{text}" is not a time; write 2026-12-01, 2026-12-01T09:30Z, or 15m for that long ago'
        ) from None


def each_row(path: Path, sql: str, parameters: Sequence[object]) -> Iterator[dict[str, Any]]:
    with reading(path, len(MIGRATIONS)) as store:
        yield from map(dict, store.execute(sql, parameters))


def local(path: Path) -> Query:
    return lambda sql, parameters: asyncio.to_thread(list, each_row(path, sql, parameters))


def every(path: Path, search: Search) -> Iterator[dict[str, Any]]:
    where, parameters = search.where()
    return map(as_json, each_row(path, f"SELECT * FROM records WHERE {where} ORDER BY time", parameters))


async def newest(query: Query, search: Search, limit: int) -> list[dict[str, Any]]:
    """Returns the newest `limit` records that fit, oldest first."""
    where, parameters = search.where()
    rows = await query(
        f"SELECT * FROM records WHERE {where} ORDER BY time DESC, seq DESC LIMIT ?", [*parameters, limit]
    )
    return [as_json(row) for row in reversed(rows)]


async def chart(query: Query, search: Search) -> list[dict[str, Any]]:
    start, end = (datetime.fromisoformat(each) for each in (search.since or moment("1h"), search.until or timestamp()))
    edges = [timestamp(start + (end - start) * step / _BARS) for step in range(_BARS)]
    selects, parameters = [], []
    for step, (since, before) in enumerate(pairwise([*edges, None])):
        where, values = replace(search, since=since, before=before).where()
        refused = "count(CASE WHEN decision = 'refuse' THEN 1 END)"
        selects.append(f"SELECT {step} AS step, count(*) AS calls, {refused} AS refused FROM records WHERE {where}")
        parameters += values
    rows = await query(" UNION ALL ".join(selects) + " ORDER BY step", parameters)
    return [{"time": edges[row["step"]], "calls": row["calls"], "refused": row["refused"]} for row in rows]
