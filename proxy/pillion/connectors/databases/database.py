"""What every database does alike. A subclass only runs one statement."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pillion.connectors.connector import Delivery, Invocation, Source
from pillion.policy.operations import statement
from pillion.refusal import Code, Refusal
from pillion.sql.terms import Dialect, SqlRefused
from pillion.sql.workers import off_the_loop
from pillion.wire.arguments import member

_DEFAULT_MAX_ROWS = 1000
_POLLED_AT_ONCE = 200
_FETCHED_FIRST = 16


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


class Database(Source):
    dialect: ClassVar[Dialect]
    grace: float = 2
    describes_itself = False

    @abstractmethod
    async def run(self, job: Job) -> None:
        """Fills in the job. Unless its invocation is a write, the database itself must refuse any change."""

    async def invoke(self, invocation: Invocation) -> Any:
        rule = invocation.rule
        if rule.query:
            job = await self._ran(
                rule.query.text, list(map(invocation.value_of, rule.query.names)), invocation, rule.max_rows
            )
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
        position: Any = after

        async def rows(text: str) -> Job:
            query = statement(text, self.dialect)
            values = [position if name == "_after" else invocation.value_of(name) for name in query.names]
            async with asyncio.timeout(invocation.timeout + self.grace):
                return await self._ran(query.text, values, invocation, _POLLED_AT_ONCE)

        [(newest,)] = (await rows(f"SELECT max({rule.cursor}) {source}")).rows
        if after and self.dialect is Dialect.SQLITE and type(newest) is int and after.isdecimal():
            position = int(after)  # a column with no declared type would compare it as text
        position = newest if position is None else position
        yield None
        while True:
            newer = f"{rule.cursor} IS NOT NULL" if position is None else f"{rule.cursor} > :_after"
            columns = f"{', '.join(rule.columns) or '*'}, {rule.cursor} AS _cursor"
            job = await rows(f"SELECT {columns} {source} AND {newer} ORDER BY _cursor LIMIT {_POLLED_AT_ONCE}")
            if job.truncated and not job.rows:
                raise Refusal(Code.TOO_LARGE, "The next row is larger than half of max_body. Report it.")
            for record in job.records():
                position = record.pop("_cursor")
                yield Delivery(record, str(position))
            await asyncio.sleep(0 if job.rows else rule.every)

    async def _scoped(self, invocation: Invocation) -> str:
        """The guard has scoped the statement already, unless that needs the masked tables' columns."""
        rule = invocation.rule.sql
        assert rule
        text: Any = invocation.arguments
        for name in (rule.field or "").split("."):
            text = member(text, name)
        if not rule.mask_columns:
            return str(text)
        columns = {
            table: (await self._ran(f"SELECT * FROM {self.dialect.quoted(*table)} LIMIT 0", (), invocation, 1)).columns
            for table in rule.scope.masked_tables
        }
        facts = {
            name: invocation.value_of(f"agent.{name}")
            for name in rule.scope.attributes & {"name", "roles", *invocation.caller.attributes}
        }
        try:
            return await off_the_loop(lambda: rule.scope.admit(text, facts, columns, cap=False))
        except SqlRefused as refused:
            raise Refusal(Code.SQL_REFUSED, str(refused)) from None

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
