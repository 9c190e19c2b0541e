"""SQLite. A read runs under an authorizer, since a read-only file would still allow ATTACH and VACUUM INTO."""

import asyncio
import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from pillion.connectors.connector import Unavailable
from pillion.connectors.databases.database import Database, Job, Rejected, Runner, Stopped
from pillion.connectors.kinds import ConnectorContext
from pillion.policy.arguments import plain
from pillion.policy.connectors import SpreadsheetConfig, SqliteConfig
from pillion.sql.scope import SqlScope
from pillion.sql.terms import Dialect, TableName
from pillion.wire import exact_json

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_QUOTES_NO_ROW = re.compile(
    r"no such |near |ambiguous |misuse |wrong number |incomplete |not authorized|SELECTs to |sub-select "
    r"|Incorrect number|[A-Z ]+ constraint failed|\d+\w\w (?:ORDER|GROUP) BY|aggregate functions |integer overflow"
    r"|malformed JSON|string or blob"
)


def _only_reading(action: int, table: str | None, *_: Any) -> int:
    declares_a_function = action == sqlite3.SQLITE_UPDATE and table == "sqlite_master"  # json_each does, in name only
    only_asks = action == sqlite3.SQLITE_PRAGMA and table in ("data_version", "table_info")  # FTS5 asks the former
    return sqlite3.SQLITE_OK if action in _READING or declares_a_function or only_asks else sqlite3.SQLITE_DENY


class Sqlite(Database):
    dialect = Dialect.SQLITE
    # Only an INTEGER key is never NULL unless it says so.
    column_query = """
        SELECT 'main', listed, c.name, lower(c.type), c.pk AND NOT EXISTS (
            SELECT 1 FROM pragma_table_info(listed) WHERE pk AND NOT "notnull" AND (pk > 1 OR type NOT LIKE 'integer')
        ), NULL
        FROM (SELECT name AS listed FROM sqlite_master WHERE type IN ('table', 'view')), pragma_table_info(listed) c
        WHERE {} ORDER BY listed, c.cid
    """

    def __init__(self, config: SqliteConfig | SpreadsheetConfig, _: ConnectorContext) -> None:
        self.path = config.path
        self._threads = ThreadPoolExecutor(config.pool.max_size, "sqlite")

    def connect(self, *, writing: bool, timeout: float) -> sqlite3.Connection:
        try:
            return sqlite3.connect(
                f"{self.path.absolute().as_uri()}?mode={'rw' if writing else 'ro'}", timeout=timeout, uri=True
            )
        except sqlite3.Error:
            raise Unavailable("its file cannot be opened") from None

    async def run(self, job: Job) -> None:
        await asyncio.get_running_loop().run_in_executor(self._threads, self._run, job)

    async def views(self, scope: SqlScope, run: Runner) -> dict[TableName, str]:
        rows = (await run("SELECT name, sql FROM sqlite_master WHERE type = 'view'", ())).rows
        return {TableName("main", self.dialect.fold(name, quoted=True)): text for name, text in rows}

    async def health(self) -> None:
        def look() -> None:
            with closing(self.connect(writing=False, timeout=1)) as connection:
                connection.execute("SELECT count(*) FROM sqlite_master")

        await asyncio.to_thread(look)

    async def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _run(self, job: Job) -> None:
        invocation = job.invocation
        deadline = time.monotonic() + invocation.timeout
        values = [exact_json.dumps(value) if isinstance(value, dict | list) else plain(value) for value in job.values]
        with closing(self.connect(writing=invocation.is_write, timeout=invocation.timeout)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, invocation.policy.config.max_body)
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            connection.execute("PRAGMA foreign_keys = ON")
            connection.set_authorizer(None if invocation.is_write else _only_reading)
            try:
                with connection, closing(connection.execute(job.text, values)) as cursor:
                    job.columns = [column[0] for column in cursor.description or ()]
                    job.keep(cursor)
                job.affected = connection.total_changes
            except OverflowError:
                raise Rejected("a number is too large") from None
            except sqlite3.Error as error:
                name = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
                if name == "SQLITE_INTERRUPT":
                    raise Stopped from None
                if name.startswith(("SQLITE_BUSY", "SQLITE_NOTADB", "SQLITE_CORRUPT")):
                    raise Unavailable(str(error)) from None
                raise Rejected(
                    str(error) if _QUOTES_NO_ROW.match(str(error)) else f"it failed as it ran ({name})"
                ) from None
