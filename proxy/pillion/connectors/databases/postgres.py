"""PostgreSQL: one prepared statement, in a transaction that is read-only unless the rule is a write."""

import base64
import re
import secrets
from collections.abc import AsyncGenerator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import asyncpg
from asyncpg.cursor import Cursor

from pillion.connectors.connector import Delivery, Invocation
from pillion.connectors.databases.database import Job, Rejected, RolledBack, Runner, Stopped
from pillion.connectors.databases.libpq import read_url
from pillion.connectors.databases.pool import PooledDatabase
from pillion.connectors.databases.postgres_session import PostgresSession
from pillion.connectors.kinds import ConnectorContext
from pillion.connectors.subscriptions import Inbox
from pillion.policy.capability import Capability
from pillion.policy.connectors import ServerConfig
from pillion.policy.served import SqlCapability, SubscribeCapability
from pillion.protocols.postgres.queries import SqlQuery
from pillion.sql.scope import SqlScope
from pillion.sql.terms import Dialect, TableName
from pillion.wire import exact_json
from pillion.wire.documents import dig

_SETTINGS = {
    "application_name": "pillion",
    "standard_conforming_strings": "on",  # as the guard reads strings
    "DateStyle": "ISO",
    "IntervalStyle": "iso_8601",
    "TimeZone": "UTC",
}
_TIMES = ("date", "time", "timetz", "timestamp", "timestamptz", "interval")
# The driver would make objects of its own of these, or fail on a date inside one.
_AS_TEXT = (*_TIMES, "float4", "json", "jsonb", "record", "bit", "varbit", "char", "path", "polygon")
_FIND_TYPES = """SELECT oid, typname::text FROM pg_catalog.pg_type WHERE typtype IN ('r', 'm')
    OR typnamespace = 'pg_catalog'::regnamespace AND typname = ANY($1::text[])"""
# A partition shows its parent's rows, and a parent its children's, as a view would.
_FIND_VIEWS = """
    WITH named AS (
        SELECT c.oid, nspname::text, relname::text, relkind, format('%I.%I', nspname, relname) AS whole
        FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
        WHERE nspname NOT IN ('pg_catalog', 'information_schema') AND relkind IN ('r', 'p', 'f', 'v', 'm')
    ), kin AS (
        SELECT inhrelid AS one, inhparent AS other FROM pg_catalog.pg_inherits
        UNION SELECT inhparent, inhrelid FROM pg_catalog.pg_inherits
    )
    SELECT nspname, relname, coalesce(pg_catalog.pg_get_viewdef(oid), '') FROM named WHERE relkind IN ('v', 'm')
    UNION ALL SELECT a.nspname, a.relname, 'SELECT * FROM ' || string_agg(b.whole, ', ')
    FROM kin JOIN named a ON a.oid = one JOIN named b ON b.oid = other GROUP BY 1, 2
"""
# A view's or a generated column's expression could fail, and so could text under two collations.
_FIND_COLUMNS = """
    SELECT nspname::text, listed, attname::text, pg_catalog.format_type(atttypid, atttypmod),
        EXISTS (SELECT 1 FROM pg_catalog.pg_index WHERE indrelid = c.oid AND indisprimary AND attnum = ANY(indkey))
            AND NOT (relhassubclass AND relkind = 'r'),
        CASE WHEN relkind NOT IN ('r', 'p', 'm') OR attgenerated <> '' OR attcollation <> typcollation
                OR typnamespace <> 'pg_catalog'::regnamespace THEN NULL
            WHEN typname IN ('int2', 'int4', 'int8') THEN 'int'
            WHEN typname IN ('text', 'varchar') THEN 'text'
            WHEN typname IN ('numeric', 'uuid', 'bool', 'date', 'timestamp', 'timestamptz') THEN typname::text END
    FROM (SELECT *, relname::text AS listed FROM pg_catalog.pg_class) c
    JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    JOIN pg_catalog.pg_attribute ON attrelid = c.oid JOIN pg_catalog.pg_type t ON t.oid = atttypid
    WHERE {} AND relkind IN ('r', 'p', 'f', 'v', 'm') AND attnum > 0 ORDER BY 1, 2, attnum
"""
_MAX_PREPARED = 100
_CONFLICTS = ("40001", "40P01", "55P03")  # a failure to serialise, a deadlock, and a lock that was not to be had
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


_CODECS: dict[str, Any] = {
    **dict.fromkeys(_TIMES, (str, _iso)),
    **dict.fromkeys(("json", "jsonb"), (exact_json.dumps, exact_json.loads)),
    "float4": (str, Decimal),
}


class _Connection(asyncpg.Connection):  # type: ignore[misc]
    prepared: dict[str, Any]  # the reads that rules' authors wrote, by their text, the latest used last


class Postgres(PooledDatabase):
    dialect = Dialect.POSTGRES
    column_query = _FIND_COLUMNS

    def __init__(self, config: ServerConfig, context: ConnectorContext) -> None:
        super().__init__(config, context)
        self.url, options, self._connect_timeout = read_url(self.url)
        for name in options.keys() & {*_SETTINGS, *map(str.lower, _SETTINGS)} - {"application_name"}:
            raise ValueError(f'has the option "{name}" in its URL, which Pillion sets itself; remove it')
        self._settings = {name: options.get(name, value) for name, value in _SETTINGS.items()}

    async def views(self, scope: SqlScope, run: Runner) -> dict[TableName, str]:
        return {TableName(schema, name): text for schema, name, text in (await run(_FIND_VIEWS, ())).rows}

    async def invoke(self, invocation: Invocation) -> Any:
        if not isinstance(query := invocation.operation, SqlQuery):
            return await super().invoke(invocation)
        return await query.run(dig(query.values, *(invocation.rule_as(SqlCapability).sql.field or "").split(".")))

    async def open_session(self, rule: SqlCapability, agent: str, max_message: int) -> PostgresSession:
        """Connects for one client. Its settings are the session's defaults, so no RESET undoes them."""
        settings = self._settings | {
            "IntervalStyle": "postgres",
            "bytea_output": "hex",
            "default_transaction_read_only": "on",
            "search_path": self.dialect.quoted(rule.sql.scope.schema),
            "statement_timeout": str(max(round(rule.timeout.read * 1000), 1)),
            "pillion.agent": agent,
        }
        connection = await asyncpg.connect(self.url, timeout=rule.timeout.connect, server_settings=settings)
        return PostgresSession(connection, max_message)

    async def connect(self) -> Any:
        connection = await asyncpg.connect(
            self.url,
            timeout=self._connect_timeout,
            server_settings=self._settings,
            statement_cache_size=0,
            connection_class=_Connection,
        )
        connection.prepared = {}
        try:
            for oid, name in await connection.fetch(_FIND_TYPES, _AS_TEXT):  # set_type_codec takes no range
                encode, decode = _CODECS.get(name, (str, str))
                connection.get_settings().add_python_codec(oid, name, "", [], "scalar", encode, decode, "text")
            with suppress(asyncpg.PostgresError):  # since version 14: a statement ends when its connection is dropped
                await connection.execute("SET client_connection_check_interval = 500")
        except BaseException:
            self.drop(connection)
            raise
        return connection

    def drop(self, connection: Any) -> None:
        connection.terminate()

    async def say(self, connection: Any, sql: str) -> None:
        try:
            await connection.execute(sql)
        except asyncpg.IntegrityConstraintViolationError as error:  # a deferred one, at COMMIT
            raise Rejected(_without_data(error)) from None
        except asyncpg.SerializationError:
            raise RolledBack from None

    async def begin(self, connection: Any, job: Job) -> None:
        invocation = job.invocation
        settings = [
            "BEGIN" if invocation.is_write else "BEGIN READ ONLY",
            f"SET LOCAL statement_timeout = {max(round(invocation.timeout * 1000), 1)}",
            f"SET LOCAL pillion.agent = '{invocation.caller.agent}'",  # a name has no quotes
            *([f"SET LOCAL search_path = {self.dialect.quoted(job.scope.schema)}"] if job.scope else []),
        ]
        await connection.execute("; ".join(settings))

    async def execute(self, connection: Any, job: Job) -> bool:
        is_kept = not (job.invocation.is_write or job.scope)
        prepared = earlier = connection.prepared.pop(job.text, None) if is_kept else None
        try:
            # Behind a pooler, other processes prepare statements on the same session.
            prepared = earlier or await connection.prepare(job.text, name=f"pillion_{secrets.token_hex(8)}")
            try:
                values = [
                    _converted(kind.name, value)
                    for kind, value in zip(prepared.get_parameters(), job.values, strict=True)
                ]
            except (ValueError, TypeError, ArithmeticError):
                raise Rejected("a parameter is missing, or has a value that does not fit its column's type") from None
            job.columns = [attribute.name for attribute in prepared.get_attributes()]
            has_records = any(each.type.name in ("record", "record[]", "_record") for each in prepared.get_attributes())
            if has_records and any(
                mask.fields for mask in job.invocation.rule_as(Capability).masks
            ):  # they come without names
                raise Rejected("a column is an anonymous row, which cannot be masked; select its fields")
            if job.invocation.is_write:
                job.keep(await prepared.fetch(*values))
                affected = (prepared.get_statusmsg() or "").rpartition(" ")[2]
                job.affected = int(affected) if affected.isdecimal() else 0
                return True
            cursor = Cursor(connection, job.text, prepared._state, values, None)
            job.keep(await cursor._bind_exec(job.wanted, None))  # in one round trip; the public way takes two
            while not job.truncated and (rows := await cursor.fetch(job.wanted)):
                job.keep(rows)
        except asyncpg.UnsupportedClientFeatureError:
            raise Rejected("a column has a composite type; select its fields, or to_jsonb() of it") from None
        except asyncpg.QueryCanceledError:
            raise Stopped from None
        except asyncpg.PostgresError as error:
            if error.sqlstate in _CONFLICTS:
                raise RolledBack from None
            if (error.sqlstate or "").startswith(("08", "57", "XX")):
                raise
            if earlier and error.sqlstate.startswith(("0A", "26", "42")) and not job.rows:  # a table has been altered
                await self.say(connection, "ROLLBACK")
                await self.begin(connection, job)
                return await self.execute(connection, job)
            # Until a statement runs, no message can quote a row.
            raise Rejected(
                _without_data(error) if prepared else f"{error.message}. {error.hint or ''}".strip()
            ) from None
        if is_kept:
            connection.prepared[job.text] = prepared
            if len(connection.prepared) > _MAX_PREPARED:
                del connection.prepared[next(iter(connection.prepared))]
        return True

    async def subscribe(self, invocation: Invocation, after: str | None) -> AsyncGenerator[Delivery | None, None]:
        rule = invocation.rule_as(SubscribeCapability).subscribe
        if not rule.channel:
            async for delivery in super().subscribe(invocation, after):
                yield delivery
        connection, inbox = await self.fresh(invocation.timeouts.connect), Inbox()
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
