"""MySQL and MariaDB. The whole session is made read-only, since a read-only transaction lets DROP TABLE through."""

import asyncio
import re
import secrets
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import unquote, urlsplit

import asyncmy
from asyncmy.constants import ER, FIELD_TYPE
from asyncmy.converters import conversions
from asyncmy.cursors import SSCursor
from asyncmy.errors import MySQLError

from pillion.connectors.databases.database import Job, Rejected, RolledBack, Runner, Stopped
from pillion.connectors.databases.pool import PooledDatabase
from pillion.connectors.kinds import ConnectorContext
from pillion.connectors.url_options import url_options, with_files
from pillion.policy.connectors import ServerConfig
from pillion.sql.scope import SqlScope
from pillion.sql.terms import Dialect, TableName
from pillion.wire import exact_json

# Under these the server would read quotes otherwise than the guard does.
_OTHER_LEXING = {"ANSI", "ANSI_QUOTES", "NO_BACKSLASH_ESCAPES", "MSSQL", "ORACLE", "POSTGRESQL", "DB2", "MAXDB"}
_SCHEMES = ("mysql", "mariadb", "mysql+pymysql", "mysql+asyncmy")
_OPTIONS = "ssl sslmode ssl-mode ssl_mode ssl-ca ssl_ca ssl-cert ssl_cert ssl-key ssl_key unix_socket charset".split()
_TLS_MODES = dict.fromkeys("true 1 required require verify_ca verify_identity verify_full".split(), True)
_TLS_MODES |= dict.fromkeys("false 0 disabled disable".split(), False)
_TIMED_OUT = (1969, 3024)
_CONFLICTS = (1205, 1213)  # a wait for a lock that took too long, and a deadlock
_LOST = (1053, 1317, 1927, *range(2000, 3000))
_NAMES = {number: name.lower().replace("_", " ") for name, number in vars(ER).items() if isinstance(number, int)}
_stopping: set[asyncio.Task[None]] = set()


def _wants_tls(options: dict[str, str], names_files: bool) -> bool:
    """Reports whether the URL asks for TLS. With TLS, the server's certificate and name are always verified."""
    modes = [options[name].lower().replace("-", "_") for name in ("ssl", "ssl-mode", "sslmode") if name in options]
    if not _TLS_MODES.keys() >= set(modes):
        raise ValueError("has a TLS mode in its URL that is not supported; write ssl-mode=REQUIRED or DISABLED")
    if len(wanted := {_TLS_MODES[mode] for mode in modes} | ({True} if names_files else set())) > 1:
        raise ValueError("has options in its URL that turn TLS both on and off")
    return True in wanted


class MySql(PooledDatabase):
    dialect = Dialect.MYSQL
    column_query = """
        SELECT IF(BINARY table_schema = DATABASE(), :schema, table_schema), listed, column_name, column_type,
            column_key = 'PRI', NULL
        FROM (SELECT c.*, table_name AS listed FROM information_schema.columns c) c
        WHERE {} ORDER BY 1, BINARY listed, ordinal_position
    """

    def __init__(self, config: ServerConfig, context: ConnectorContext) -> None:
        super().__init__(config, context)
        options = {name.replace("_", "-"): value for name, value in url_options(self.url, _SCHEMES, _OPTIONS).items()}
        if options.get("charset", "utf8mb4").lower() not in ("utf8", "utf8mb4"):
            raise ValueError("has a charset in its URL, and Pillion speaks only utf8mb4")
        files = [options.get(f"ssl-{name}") for name in ("ca", "cert", "key")]
        self._trust = with_files(context.own_trust(), *files) if _wants_tls(options, any(files)) else None
        self._socket = options.get("unix-socket")

    async def connect(self) -> Any:
        url = urlsplit(self.url)
        connection: Any = await asyncmy.connect(
            host=url.hostname,
            port=url.port or 3306,
            user=unquote(url.username or ""),
            password=unquote(url.password or ""),
            database=unquote(url.path[1:]) or None,
            unix_socket=self._socket,
            ssl=self._trust,
            charset="utf8mb4",
            conv=conversions | {FIELD_TYPE.TIME: str, FIELD_TYPE.BIT: int.from_bytes},
        )
        async with connection.cursor() as cursor:
            await cursor.execute("SELECT @@sql_mode")
            [modes] = await cursor.fetchone()
            await cursor.execute("SET sql_mode = %s", (",".join(set(modes.split(",")) - _OTHER_LEXING),))
            # A number could be another's connection, after a restart or behind a balancer. A lock's name cannot.
            connection.lock_name = f"pillion_{secrets.token_hex(12)}"
            with suppress(MySQLError):
                await cursor.execute("DO GET_LOCK(%s, 0)", (connection.lock_name,))
        return connection

    async def views(self, scope: SqlScope, run: Runner) -> dict[TableName, str]:
        sql = """SELECT IF(BINARY table_schema = DATABASE(), ?, table_schema), table_name, view_definition, DATABASE()
            FROM information_schema.views WHERE table_schema <> 'sys'"""
        rows = (await run(sql, [scope.schema])).rows
        return {TableName(schema, name): text.replace(f"`{own}`.", "") for schema, name, text, own in rows}

    def drop(self, connection: Any) -> None:
        connection.close()

    async def _stop(self, lock_name: str) -> None:
        """Cancels the running statement, which the server would otherwise finish for a connection that is gone."""
        with suppress(Exception):
            other = await self.fresh(3)
            try:
                async with asyncio.timeout(3), other.cursor() as cursor:
                    await cursor.execute("SELECT IS_USED_LOCK(%s)", (lock_name,))
                    if holder := (await cursor.fetchone())[0]:
                        await cursor.execute("KILL %s", (holder,))
            finally:
                self.drop(other)

    async def say(self, connection: Any, sql: str) -> None:
        async with connection.cursor() as cursor:
            await cursor.execute(sql)

    async def begin(self, connection: Any, job: Job) -> None:
        invocation = job.invocation
        is_maria = "MariaDB" in connection.get_server_info()
        limit = (
            f"max_statement_time = {invocation.timeout}"
            if is_maria
            else f"max_execution_time = {round(invocation.timeout * 1000)}"
        )
        schema = (job.scope and job.scope.schema) or unquote(urlsplit(self.url).path[1:])
        settings = [
            f"SET SESSION TRANSACTION READ {'WRITE' if invocation.is_write else 'ONLY'}",
            f"SET {limit}, sql_select_limit = {'DEFAULT' if invocation.is_write else job.max_rows + 1}",
            *([f"USE {self.dialect.quoted(schema)}"] if schema else []),
        ]
        await self.say(connection, "; ".join(settings))

    async def execute(self, connection: Any, job: Job) -> bool:
        prepared = None
        try:
            prepared = await connection.prepare(job.text)  # which takes only one statement
            async with prepared:
                if prepared.parameter_count != len(job.values):
                    raise Rejected("it has a placeholder with no value")
                if job.invocation.is_write:
                    result = await prepared.execute([_bound(value) for value in job.values])
                    job.affected, job.columns = result.affected_rows, [column[0] for column in result.description or ()]
                    kinds = [column[1] for column in result.description or ()]
                    job.keep(list(map(_as_in_text, row, kinds)) for row in result.rows or ())
                    return True
            return await _streamed(connection, job)
        except MySQLError as error:
            number, message = error.args[0], str(error.args[-1])
            if number in _TIMED_OUT:
                raise Stopped from None
            if number in _CONFLICTS:
                raise RolledBack from None
            if number in _LOST or not isinstance(number, int):
                raise
            # Until a statement runs, no message can quote a row.
            where = re.search(r"(?:for key|for column|CONSTRAINT) ['`][\w.`]+['`](?= at row \d+$| failed|$)", message)
            said = f"{_NAMES.get(number, 'error')} ({number}) {where[0] if where else ''}".strip()
            raise Rejected(said if prepared else re.sub(r" to user '.*?'@'.*?'", "", message)) from None
        finally:
            if (task := asyncio.current_task()) and task.cancelling() and not job.invocation.is_write:
                _stopping.add(stop := asyncio.create_task(self._stop(connection.lock_name)))
                stop.add_done_callback(_stopping.discard)


async def _streamed(connection: Any, job: Job) -> bool:
    """Reads a statement's rows. A result that is cut is not read to its end, so its connection is lost."""
    cursor, text = connection.cursor(SSCursor), job.text
    if job.values:  # the driver would load the whole result of a statement that it binds itself
        names = [f"@pillion_{number}" for number in range(len(job.values) + 1)]
        async with await connection.prepare("SET " + ", ".join(f"{name} = ?" for name in names)) as setting:
            await setting.execute([text, *map(_bound, job.values)])
        await cursor.execute(f"PREPARE pillion FROM {names[0]}")
        text = f"EXECUTE pillion USING {', '.join(names[1:])}"
    await cursor.execute(text)
    job.columns = [column[0] for column in cursor.description]
    while not job.truncated and (rows := await cursor.fetchmany(job.wanted)):
        job.keep(rows)
    return not await cursor.fetchone()


def _as_in_text(value: Any, kind: int) -> Any:
    """Converts a value of the binary protocol to the form that the text protocol gives."""
    if isinstance(value, timedelta):
        hours, rest = divmod(abs(value), timedelta(hours=1))
        return f"{'-' * (value.days < 0)}{hours:02}{str(rest)[1:]}"
    if kind == FIELD_TYPE.BIT and isinstance(value, bytes):
        return int.from_bytes(value)
    return float(f"{value:.6g}") if kind == FIELD_TYPE.FLOAT and value else value


def _bound(value: Any) -> Any:
    if isinstance(value, exact_json.Number):
        return Decimal(value.text)
    return exact_json.dumps(value) if isinstance(value, dict | list) else value
