"""What every database does alike. A subclass only runs one statement."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from pillion.connectors.connector import Delivery, EventSource, Invocation
from pillion.connectors.databases.polling import RecentRows
from pillion.policy.operations import statement
from pillion.refusal import Code, Refusal
from pillion.sql.masked_columns import loosely
from pillion.sql.scope import Columns, SqlScope
from pillion.sql.statements import Statement
from pillion.sql.terms import Dialect, SqlRefused, TableName
from pillion.sql.views import scope_gaps
from pillion.sql.workers import off_the_loop
from pillion.wire.arguments import member

_DEFAULT_MAX_ROWS = 1000
_POLLED_AT_ONCE = 200
_FETCHED_FIRST = 16
_SCHEMA_TRUSTED_FOR = 1  # second


class Rejected(Exception):
    """The database turned the statement down, and nothing changed. The message holds none of its data."""


def _size_of(value: Any) -> int:
    """Roughly, as JSON."""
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

    @abstractmethod
    async def run(self, job: Job) -> None:
        """Fills in the job. Unless its invocation is a write, the database itself must refuse any change."""

    @abstractmethod
    async def views(self, scope: SqlScope, run: Runner) -> dict[TableName, str]:
        """Reads the definition of each view."""

    @cached_property
    def _checked_until(self) -> WeakKeyDictionary[SqlScope, float]:
        return WeakKeyDictionary()

    async def invoke(self, invocation: Invocation) -> Any:
        rule = invocation.rule
        if rule.query:
            job = await self._ran(*_bound(rule.query, invocation.value_of), invocation, rule.max_rows)
        else:
            assert rule.sql
            job = await self._ran(
                await self._scoped(invocation), (), invocation, rule.sql.max_rows or _DEFAULT_MAX_ROWS
            )
        affected = {"affected": job.affected} if rule.query and not rule.query.is_read else {}
        return {"rows": job.records(), "truncated": job.truncated, **affected}

    async def subscribe(self, invocation: Invocation, after: str | None) -> AsyncGenerator[Delivery | None, None]:
        rule = invocation.rule.subscribe
        assert rule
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

    async def _scoped(self, invocation: Invocation) -> str:
        """The guard has scoped the statement already, unless that needs the masked tables' columns."""
        rule = invocation.rule.sql
        assert rule
        text: Any = invocation.arguments
        for name in (rule.field or "").split("."):
            text = member(text, name)
        if not (rule.mask_columns or rule.row_filter):
            return str(text)
        columns = {
            table: (await self._ran(f"SELECT * FROM {self.dialect.quoted(*table)} LIMIT 0", (), invocation, 1)).columns
            for table in rule.scope.masked
        }
        facts = {
            name: invocation.value_of(f"agent.{name}")
            for name in rule.scope.attributes & {"name", "roles", *invocation.caller.attributes}
        }
        try:
            await self._check_schema(rule.scope, columns, facts, invocation)
            if not rule.mask_columns:
                return str(text)
            return await off_the_loop(lambda: rule.scope.admit(text, facts, columns, cap=False))
        except SqlRefused as refused:
            raise Refusal(Code.SQL_REFUSED, str(refused)) from None

    async def _check_schema(
        self, scope: SqlScope, columns: Columns, attributes: Mapping[str, Any], invocation: Invocation
    ) -> None:
        """Refuses every statement while the rule does not hide what its author meant it to."""
        gaps = [
            f"mask_columns names {table.name}.{name}, which does not exist"
            for table, names in scope.masked.items()
            for name in names - set(map(loosely, columns[table]))
        ]
        if not gaps and self._checked_until.get(scope, 0) < time.monotonic():
            views = await self.views(scope, lambda text, values: self._ran(text, values, invocation, 2**31))
            gaps = await asyncio.to_thread(list, scope_gaps(scope, views))
            # By itself, since inside a statement a column that does not exist could be taken from the agent's own.
            for table, row_filter in scope.filters.items():
                if row_filter.attributes <= attributes.keys():
                    rows = f"SELECT 1 FROM {self.dialect.quoted(*table)}{row_filter.clause(attributes)}"
                    await self._ran(f"SELECT 1 FROM ({rows}) AS filtered LIMIT 0", (), invocation, 1)
            self._checked_until[scope] = 0 if gaps else time.monotonic() + _SCHEMA_TRUSTED_FOR
        if gaps:
            raise SqlRefused(f"Nothing was read, since the rule does not fit the database: {gaps[0]}. Report it.")

    async def _ran(self, text: str, values: Sequence[Any], invocation: Invocation, max_rows: int) -> Job:
        try:
            await self.run(job := Job(text, values, invocation, max_rows))
        except Rejected as why:
            invocation.call.trail.notes["tool_error"] = True
            code = Code.SQL_REFUSED if invocation.rule.sql else Code.BAD_ARGUMENTS
            raise Refusal(
                code, f"The database turned this down, and nothing changed: {str(why)[:400].rstrip('.')}."
            ) from None
        return job
