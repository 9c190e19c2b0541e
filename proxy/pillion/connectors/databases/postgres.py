"""PostgreSQL: one prepared statement, in a transaction that is read-only unless the rule is a write."""

import base64
import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import asyncpg

from pillion.connectors.connector import Delivery, Invocation
from pillion.connectors.databases.database import Job, Rejected
from pillion.connectors.databases.pool import PooledDatabase
from pillion.connectors.subscriptions import Inbox
from pillion.sql.terms import Dialect
from pillion.wire import exact_json

_SETTINGS = {
    "application_name": "pillion",
    "standard_conforming_strings": "on",  # as the guard reads strings
    "DateStyle": "ISO",
    "IntervalStyle": "iso_8601",
    "TimeZone": "UTC",
}
_AS_TEXT = ("date", "time", "timetz", "timestamp", "timestamptz", "interval")
_CONVERTERS: dict[str, Any] = {
    **dict.fromkeys(("int2", "int4", "int8"), lambda value: int(_text(value))),
    **dict.fromkeys(("float4", "float8"), float),
    "numeric": lambda value: Decimal(_text(value)),
    "bytea": lambda value: base64.b64decode(value, validate=True),
    **dict.fromkeys(("bool", "json", "jsonb"), lambda value: value),
}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else exact_json.dumps(value)


def _iso(text: str) -> str:
    return re.sub(r"(:\d\d(?:\.\d+)?[-+]\d\d)$", r"\1:00", re.sub(r"(?<=\d) (?=\d)", "T", text))


def _converted(type_name: str, value: Any) -> Any:
    if value is not None and type_name.endswith("[]"):
        return [_converted(type_name[:-2], item) for item in (value if isinstance(value, list) else [value])]
    return None if value is None else _CONVERTERS.get(type_name, _text)(value)


class Postgres(PooledDatabase):
    dialect = Dialect.POSTGRES

    async def connect(self) -> Any:
        connection = await asyncpg.connect(self.url, server_settings=_SETTINGS, statement_cache_size=0)
        codecs = [(name, str, _iso) for name in _AS_TEXT] + [("float4", str, Decimal)]
        for name, encode, decode in (
            *codecs,
            *((name, exact_json.dumps, exact_json.loads) for name in ("json", "jsonb")),
        ):
            await connection.set_type_codec(name, schema="pg_catalog", encoder=encode, decoder=decode)
        return connection

    def drop(self, connection: Any) -> None:
        connection.terminate()

    async def say(self, connection: Any, sql: str) -> None:
        try:
            await connection.execute(sql)
        except asyncpg.IntegrityConstraintViolationError as error:  # a deferred one, at COMMIT
            raise Rejected(_without_data(error)) from None

    async def begin(self, connection: Any, job: Job) -> None:
        invocation, sql = job.invocation, job.invocation.rule.sql
        settings = [
            "BEGIN" if invocation.is_write else "BEGIN READ ONLY",
            f"SET LOCAL statement_timeout = {max(round(invocation.timeout * 1000), 1)}",
            f"SET LOCAL pillion.agent = '{invocation.caller.agent}'",  # a name has no quotes
            *([f"SET LOCAL search_path = {self.dialect.quoted(sql.scope.schema)}"] if sql else []),
        ]
        await connection.execute("; ".join(settings))

    async def execute(self, connection: Any, job: Job) -> bool:
        prepared = None
        try:
            prepared = await connection.prepare(job.text)
            try:
                values = [
                    _converted(kind.name, value)
                    for kind, value in zip(prepared.get_parameters(), job.values, strict=True)
                ]
            except (ValueError, TypeError, ArithmeticError):
                raise Rejected("a parameter is missing, or has a value that does not fit its column's type") from None
            job.columns = [attribute.name for attribute in prepared.get_attributes()]
            if job.invocation.is_write:
                job.keep(await prepared.fetch(*values))
                count = (prepared.get_statusmsg() or "").rpartition(" ")[2]
                job.affected = int(count) if count.isdecimal() else 0
                return True
            cursor = await prepared.cursor(*values)
            while not job.truncated:
                job.keep(rows := await cursor.fetch(wanted := job.wanted))
                if len(rows) < wanted:
                    break
        except asyncpg.QueryCanceledError:
            raise TimeoutError from None
        except asyncpg.PostgresError as error:
            if (error.sqlstate or "").startswith(("08", "57", "XX")):
                raise
            # Until a statement runs, no message can quote a row.
            raise Rejected(
                _without_data(error) if prepared else f"{error.message}. {error.hint or ''}".strip()
            ) from None
        return True

    async def subscribe(self, invocation: Invocation, after: str | None) -> AsyncGenerator[Delivery | None, None]:
        rule = invocation.rule.subscribe
        assert rule
        if not rule.channel:
            async for delivery in super().subscribe(invocation, after):
                yield delivery
        connection, inbox = await self.fresh(invocation.rule.timeout.connect), Inbox()
        try:
            connection.add_termination_listener(lambda _: inbox.fail(ConnectionError()))
            await connection.add_listener(rule.channel, lambda _, __, channel, text: inbox.put(text.encode(), channel))
            yield None
            while True:
                yield await inbox.take()
        finally:
            with suppress(Exception):
                self.drop(connection)


def _without_data(error: Any) -> str:
    kind = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(error).__name__.removesuffix("Error")).lower()
    where = error.constraint_name or error.column_name
    return f"{kind} (SQLSTATE {error.sqlstate})" + (f", at {where}" if where else "")
