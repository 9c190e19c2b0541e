"""The base class of the database connectors. A subclass only has to run one statement."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from pillion.connectors.connector import Delivery, EventSource, Invocation
from pillion.connectors.databases.polling import RecentRows
from pillion.core.refusal import Code, Refusal
from pillion.policy.operations import statement
from pillion.policy.served import QueryCapability, SqlCapability, SubscribeCapability
from pillion.sql.scope import SqlScope
from pillion.sql.statements import Statement
from pillion.sql.terms import Catalog, Column, Dialect, SqlRefused, TableName
from pillion.wire.documents import dig

_DEFAULT_MAX_ROWS = 1000
_POLLED_AT_ONCE = 200
_FETCHED_FIRST = 16


class Rejected(Exception):
    """The database turned the statement down, and nothing changed. The message holds none of its data."""


class RolledBack(Exception):
    """The statement lost to another transaction, and changed nothing. The same one may well succeed."""


class Stopped(TimeoutError):
    """The database stopped the statement at its time limit, and it changed nothing."""


def _size_of(value: Any) -> int:
    """Estimates the size of a value as JSON."""
    if isinstance(value, str):
        return 3 + (len(value) if value.isascii() else len(value.encode(errors="replace")))
    if isinstance(value, bytes):
        return 3 + len(value) * 4 // 3
    if hasattr(value, "items"):
        return 2 + sum(map(_size_of, value.items()))
    return 2 + sum(map(_size_of, value)) if isinstance(value, list | tuple) else 16


@dataclass
class Job:
    text: str
    values: Sequence[Any]
    invocation: Invocation
    max_rows: int
    columns: list[str] = field(default_factory=list)
    rows: list[Sequence[Any]] = field(default_factory=list)
    truncated: bool = False
    affected: int = 0
    _size: int = 0

    @property
    def wanted(self) -> int:
        """How many rows to fetch next: few, until their size is known. One too many shows that the result is cut."""
        fitting = (self._room - self._size) * len(self.rows) // self._size if self._size else _FETCHED_FIRST
        return min(self.max_rows - len(self.rows), fitting, 255) + 1

    @property
    def scope(self) -> SqlScope | None:
        """Is set for a statement that the agent wrote."""
        return rule.sql.scope if isinstance(rule := self.invocation.rule, SqlCapability) else None

    @property
    def _room(self) -> int:
        return self.invocation.policy.config.max_body // 2

    def keep(self, rows: Iterable[Sequence[Any]]) -> None:
        names = _size_of(self.columns)
        for row in rows:
            self._size += names + sum(map(_size_of, row))
            if len(self.rows) == self.max_rows or self._size > self._room:
                self.truncated = True
                return
            self.rows.append(row)

    def records(self) -> list[dict[str, Any]]:
        names: dict[str, None] = {}
        for column in self.columns:
            name, number = column, 1
            while name in names or (number > 1 and name in self.columns):
                number += 1
                name = f"{column}_{number}"
            names[name] = None
        return [dict(zip(names, row, strict=True)) for row in self.rows]


Runner = Callable[[str, Sequence[Any]], Awaitable[Job]]


def _bound(query: Statement, value_of: Callable[[str], Any]) -> tuple[str, list[Any]]:
    try:
        return query.bound(value_of)
    except SqlRefused as refused:
        raise Refusal(Code.BAD_ARGUMENTS, str(refused)) from None


class Database(EventSource):
    dialect: ClassVar[Dialect]
    grace: float = 2
    describes_itself = False
    # Selects each column's schema, table, name, type, part in the key and family. `{}` is a condition on `listed`.
    column_query: ClassVar[str]

    @abstractmethod
    async def run(self, job: Job) -> None:
        """Fills in the job. Unless its invocation is a write, the database itself must refuse any change."""

    @abstractmethod
    async def views(self, scope: SqlScope, run: Runner) -> dict[TableName, str]:
        """Reads the definition of each view."""

    async def details(self, scope: SqlScope, invocation: Invocation) -> list[Column]:
        """Reads the columns of the tables that a scope allows."""
        listed = "lower(listed) IN (:names)" if not scope.allows_any else "1 = 1"
        names = sorted(table.name.lower() for table in scope.tables)
        query = statement(self.column_query.format(listed), self.dialect)
        job = await self._ran(*_bound(query, {"names": names, "schema": scope.schema}.get), invocation, 2**31)
        found = (
            Column(TableName(schema, self.dialect.fold(table, quoted=True)), name, kind, bool(is_key), family)
            for schema, table, name, kind, is_key, family in job.rows
        )
        return [column for column in found if scope.allows(column.table)]

    async def catalog(self, invocation: Invocation, probes: list[str] | None) -> Catalog:
        """Reads the columns of the rule's masked tables. With `probes`, it runs those and reads the views too."""
        scope, run = (
            invocation.rule_as(SqlCapability).sql.scope,
            partial(self._ran, invocation=invocation, max_rows=2**31),
        )
        columns = {
            table: (await run(f"SELECT * FROM {self.dialect.quoted(*table)} LIMIT 0", ())).columns
            for table in scope.masked
        }
        for probe in probes or ():
            await run(probe, ())
        if probes is None:
            return Catalog(columns, {}, ())
        return Catalog(columns, await self.views(scope, run), await self.details(scope, invocation))

    async def invoke(self, invocation: Invocation) -> Any:
        if isinstance(rule := invocation.rule, QueryCapability):
            job = await self._ran(*_bound(rule.query, invocation.value_of), invocation, rule.max_rows)
        else:
            sql = invocation.rule_as(SqlCapability).sql
            text = dig(invocation.arguments, *(sql.field or "").split("."))
            job = await self._ran(text, (), invocation, sql.max_rows or _DEFAULT_MAX_ROWS)
        affected = {"affected": job.affected} if isinstance(rule, QueryCapability) and not rule.query.is_read else {}
        return {"rows": job.records(), "truncated": job.truncated, **affected}

    async def subscribe(self, invocation: Invocation, after: str | None) -> AsyncGenerator[Delivery | None, None]:
        rule = invocation.rule_as(SubscribeCapability).subscribe
        source = f"FROM {rule.table} WHERE ({rule.where}\n)"

        async def rows(text: str, most: int = _POLLED_AT_ONCE) -> Job:
            def value_of(name: str) -> Any:
                return getattr(recent, name[1:]) if name in ("_floor", "_position") else invocation.value_of(name)

            async with asyncio.timeout(invocation.timeout + self.grace):
                return await self._ran(*_bound(statement(text, self.dialect), value_of), invocation, most)

        position: Any = after
        [(newest,)] = (await rows(f"SELECT max({rule.cursor}) {source}")).rows
        if after and self.dialect is Dialect.SQLITE and type(newest) is int and after.isdecimal():
            position = int(after)  # a column with no declared type would compare it as text
        recent = RecentRows(newest if position is None else position)
        select = f"SELECT {', '.join(rule.columns) or '*'}, {rule.cursor} AS _cursor {source}"

        def above(name: str) -> str:
            return f"{rule.cursor} IS NOT NULL" if getattr(recent, name) is None else f"{rule.cursor} > :_{name}"

        yield None
        while True:
            behind = f"AND {above('floor')} AND {rule.cursor} <= :_position"
            if recent.count and (await rows(f"SELECT count(*) {source} {behind}")).rows[0][0] != recent.count:
                if (job := await rows(f"{select} {behind} ORDER BY _cursor", 2**31)).truncated:
                    raise Refusal(Code.TOO_LARGE, "The latest rows are larger than half of max_body. Report it.")
                for record in recent.missed([(each.pop("_cursor"), each) for each in job.records()]):
                    yield Delivery(record, str(recent.position))
            job = await rows(f"{select} AND {above('position')} ORDER BY _cursor LIMIT {_POLLED_AT_ONCE}")
            if job.truncated and not job.rows:
                raise Refusal(Code.TOO_LARGE, "The next row is larger than half of max_body. Report it.")
            for record in job.records():
                recent.advance(record.pop("_cursor"), record)
                yield Delivery(record, str(recent.position))
            await asyncio.sleep(0 if job.rows else rule.every)

    async def _ran(self, text: str, values: Sequence[Any], invocation: Invocation, max_rows: int) -> Job:
        try:
            await self.run(job := Job(text, values, invocation, max_rows))
        except RolledBack:
            detail = "The database rolled this back because of a conflict, and nothing changed. Try again."
            raise Refusal(Code.OVERLOADED, detail, retry_after=1) from None
        except Stopped:
            if not invocation.is_write:
                raise
            detail = f"The database stopped this after {invocation.timeout:g} s, and nothing changed. Try again later."
            raise Refusal(Code.UPSTREAM_TIMEOUT, detail, sent=False) from None
        except Rejected as why:
            code = Code.SQL_REFUSED if job.scope else Code.BAD_ARGUMENTS
            refusal = Refusal(
                code, f"The database turned this down, and nothing changed: {str(why)[:400].rstrip('.')}."
            )
            refusal.is_tool_error = True
            raise refusal from None
        return job
