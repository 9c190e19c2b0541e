"""Finds records, on a connection of its own, so that a search never holds up a commit."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

from pillion.audit.record import MIGRATIONS, Event, as_json, timestamp
from pillion.policy.schema import seconds
from pillion.storage.paging import Page, Query, Where, page_of
from pillion.storage.sqlite import reading

_CONDITIONS = {
    "since": "time >= ?",
    "until": "time <= ?",
    "before": "time < ?",
    "operator": "operator LIKE ?",
    "instance": "instance || '~' LIKE ? || '~%'",  # with any suffix that a restore gave it
    "trace": """notes LIKE '%"trace": "' || ? || '"%'""",
}
_SPECIAL = {("event", "all"): "1 = 1", ("decision", "would_refuse"): """notes LIKE '%"would_refuse"%'"""}
_TEXTS = ("url", "request", "code", "capability", "agent", '"user"', "conversation", "detail", "operator")
_IDS = ("call_id", "task_id")
_ORDER = {"time": str, "seq": int, "instance": str}
_BARS = 48
_EXPORTED_AT_ONCE = 1000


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
    q: str | None = None  # words to find in any text
    within: tuple[str, ...] | None = None  # the only agents whose records the reader may see

    def where(self) -> Where:
        given = asdict(self)
        where = Where().among("agent", given.pop("within")).finding(given.pop("q"), (*_TEXTS, *_IDS))
        if self.event == Event.OPERATOR:
            where.add("operator IS NOT NULL")  # which has an index
        for name, value in given.items():
            if isinstance(value, tuple):
                where.among(f'"{name}"', value) if value else where.add(f'"{name}" IS NULL')
            elif special := _SPECIAL.get((name, value)):
                where.add(special)
            elif value is not None:
                where.add(_CONDITIONS.get(name, f"{name} = ?"), value)
        return where

    async def narrowed(self, query: Query) -> "Search":
        """Looks a whole id up by its index, instead of reading every record for it."""
        for name in _IDS if re.fullmatch(r"[0-9a-f]{24,32}", self.q or "") else ():
            if not getattr(self, name) and await query(f"SELECT 1 FROM records WHERE {name} = ? LIMIT 1", [self.q]):
                changes: dict[str, Any] = {"q": None, name: self.q}
                return replace(self, **changes)
        return self


def moment(text: str) -> str:
    """Parses a time as people give it: ISO 8601 (UTC unless it says otherwise), or a duration before now."""
    return _parsed(text, timedelta())


def last_moment(text: str) -> str:
    """Parses the end of a span, which includes the whole day, minute or second that it names."""
    clock = re.split(r"[-+Zz]", re.split(r"[Tt ]", text.strip() + " ", maxsplit=1)[1])[0]
    unit = {0: 86400, 2: 3600, 4: 60, 6: 1}.get(sum(map(str.isdecimal, clock)), 0.001)
    return _parsed(text, timedelta(seconds=unit - 0.001))


def _parsed(text: str, rest_of_its_unit: timedelta) -> str:
    with suppress(ValueError, OverflowError):
        return timestamp(datetime.now(UTC) - timedelta(seconds=seconds(text)))
    try:
        parsed = datetime.fromisoformat(text) + rest_of_its_unit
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
    where = search.where()
    return map(as_json, each_row(path, f"SELECT * FROM records WHERE {where} ORDER BY time", where.values))


async def newest(query: Query, search: Search, limit: int) -> list[dict[str, Any]]:
    """Returns the newest `limit` records that fit, oldest first."""
    where = search.where()
    sql = f"SELECT * FROM records WHERE {where} ORDER BY time DESC, seq DESC LIMIT ?"
    return [as_json(row) for row in reversed(await query(sql, [*where.values, limit]))]


async def page(query: Query, search: Search, limit: int, after: str | None) -> Page[dict[str, Any]]:
    """Pages go back in time, and within each the oldest record comes first."""
    rows, total, following = await page_of(query, "*", "records", search.where(), _ORDER, limit, after)
    return Page([as_json(row) for row in reversed(rows)], total, following)


async def batches(query: Query, search: Search) -> AsyncIterator[list[dict[str, Any]]]:
    """Yields every record that fits, oldest first. No read stays open, so a slow reader holds nothing up."""
    where, key = search.where(), None
    while True:
        rest = where.beyond(_ORDER, key, ">")
        sql = f"SELECT * FROM records WHERE {rest} ORDER BY {', '.join(_ORDER)} LIMIT {_EXPORTED_AT_ONCE}"
        if not (rows := await query(sql, rest.values)):
            return
        yield list(map(as_json, rows))
        key = [rows[-1][column] for column in _ORDER]


async def chart(query: Query, search: Search) -> list[dict[str, Any]]:
    """Counts the records that fit in equal spans of time. Without `since`, the first starts at the oldest record."""
    where = search.where()
    oldest = f"SELECT time FROM records WHERE {where} ORDER BY time LIMIT 1"
    first = search.since or next((row["time"] for row in await query(oldest, where.values)), moment("1h"))
    start, end = (datetime.fromisoformat(each) for each in (first, search.until or max(timestamp(), first)))
    edges = [timestamp(start + (end - start) * step / _BARS) for step in range(_BARS)]
    selects, parameters = [], []
    for step, (since, before) in enumerate(pairwise([*edges, None])):
        where = replace(search, since=since, before=before, until=None if before else search.until).where()
        refused = "count(CASE WHEN decision = 'refuse' THEN 1 END)"
        selects.append(f"SELECT {step} AS step, count(*) AS calls, {refused} AS refused FROM records WHERE {where}")
        parameters.append(where.values)
    rows = await query(" UNION ALL ".join(selects) + " ORDER BY step", [each for its in parameters for each in its])
    return [{"time": edges[row["step"]], "calls": row["calls"], "refused": row["refused"]} for row in rows]
