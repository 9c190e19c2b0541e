"""Finds text in a table, and reads it a page at a time, in SQL that both SQLite and PostgreSQL understand."""

import asyncio
import base64
import json
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Self, TypeVar

T = TypeVar("T")
Query = Callable[[str, Sequence[object]], Awaitable[Sequence[Any]]]
Order = Mapping[str, type]  # the columns that order a table without ties, and their types


class BadCursor(ValueError):
    pass


class Page(NamedTuple, Generic[T]):
    items: list[T]
    total: int
    next: str | None  # the cursor of the following page


@dataclass
class Where:
    conditions: list[str] = field(default_factory=list)
    values: list[object] = field(default_factory=list)

    def __str__(self) -> str:
        return " AND ".join(self.conditions) or "1 = 1"

    def add(self, condition: str, *values: object) -> Self:
        self.conditions.append(f"({condition})")
        self.values += values
        return self

    def among(self, column: str, values: Collection[object] | None) -> Self:
        """Requires one of the values, unless they are None."""
        if values is None:
            return self
        return self.add(f"{column} IN ({', '.join('?' * len(values))})" if values else "1 = 0", *values)

    def equal(self, **columns: object) -> Self:
        for column, value in columns.items():
            self.among(column, None if value is None else [value])
        return self

    def finding(self, text: str | None, columns: Sequence[str]) -> Self:
        """Requires each word of the text in one of the columns, in any letter case."""
        for word in (text or "").split():
            pattern = "%" + re.sub(r"([%_!])", r"!\1", word) + "%"
            self.add(" OR ".join(f"{column} LIKE ? ESCAPE '!'" for column in columns), *[pattern] * len(columns))
        return self

    def beyond(self, order: Order, key: Sequence[object] | None, sign: str) -> "Where":
        if key is None:
            return self
        # The bound on the first column is what lets an index be used.
        condition = f"{next(iter(order))} {sign}= ? AND ({', '.join(order)}) {sign} ({', '.join('?' * len(order))})"
        return Where([*self.conditions], [*self.values]).add(condition, key[0], *key)


async def count(query: Query, table: str, where: Where) -> int:
    return int((await query(f"SELECT count(*) AS total FROM {table} WHERE {where}", where.values))[0]["total"])


async def page_of(
    query: Query, columns: str, table: str, where: Where, order: Order, limit: int, after: str | None
) -> Page[Any]:
    """Returns rows from the last in `order` backwards. Rows that are added meanwhile shift no page."""
    rest = where.beyond(order, _key_in(after, order) if after else None, "<")
    sql = f"SELECT {columns} FROM {table} WHERE {rest} ORDER BY {' DESC, '.join(order)} DESC LIMIT ?"
    rows, total = await asyncio.gather(query(sql, [*rest.values, limit + 1]), count(query, table, where))
    key = [rows[limit - 1][column] for column in order] if len(rows) > limit else None
    return Page(
        list(rows[:limit]), total, (key and base64.urlsafe_b64encode(json.dumps(key).encode()).decode()) or None
    )


def _key_in(cursor: str, order: Order) -> list[object]:
    try:
        key = json.loads(base64.urlsafe_b64decode(cursor))
        fits = (
            type(value) is kind and str(value).isprintable() and not (isinstance(value, int) and abs(value) >= 2**63)
            for value, kind in zip(key, order.values(), strict=True)
        )
        if all(fits):
            return list(key)
    except (ValueError, TypeError, RecursionError):
        pass
    raise BadCursor("after: give the value of next from the page before")
