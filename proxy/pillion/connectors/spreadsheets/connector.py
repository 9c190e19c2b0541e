"""Holds a spreadsheet as a SQLite database in memory, which is made anew when the file changes."""

import asyncio
import os
import sqlite3
import threading
from collections.abc import Mapping, Sequence

import sqlglot
from sqlglot import exp

from pillion.connectors.connector import Offer
from pillion.connectors.databases.database import Job, Rejected
from pillion.connectors.databases.sqlite import Sqlite
from pillion.connectors.failures import Misconfigured
from pillion.connectors.kinds import ConnectorContext
from pillion.connectors.spreadsheets.files import read_grids
from pillion.connectors.spreadsheets.tables import columns_of
from pillion.policy.connectors import SpreadsheetConfig
from pillion.policy.served import ServedCapability

_HARMLESS_USES = (exp.Select, exp.Alias, exp.Sum, exp.Count, exp.EQ, exp.Is, exp.In, exp.Like, exp.Group, exp.Typeof)


def _refuse_to_calculate(sql: str, mixed: set[str]) -> None:
    """Refuses arithmetic on a column that mixes text and numbers.

    SQLite sorts text above every number and counts it as 0, so such a column is only shown, counted or summed.
    """
    tree = sqlglot.parse_one(sql, read="sqlite")
    names = mixed | {each.alias.lower() for each in tree.find_all(exp.Alias) if each.this.name.lower() in mixed}
    for column in tree.find_all(exp.Column):
        if column.name.lower() in names and not isinstance(column.parent, _HARMLESS_USES):
            raise Misconfigured(
                f'the column "{column.name}" has text among its numbers; set text_among_numbers to empty or keep'
            )


class Spreadsheet(Sqlite):
    def __init__(self, config: SpreadsheetConfig, context: ConnectorContext) -> None:
        super().__init__(config, context)
        if config.path.suffix.lower().startswith(".xls"):
            import openpyxl  # noqa: F401  (so that a missing extra is named when the rules load)
        self._config, self._loading = config, threading.Lock()
        self._seen: object = None
        self._fault, self._uri = "", ""
        self._left_out: dict[str, str] = {}  # why, by sheet; the others can still be read
        self._keeper: sqlite3.Connection | None = None  # a database in memory lasts while it has a connection
        self._tables: list[Offer] = []
        self._mixed: set[str] = set()  # the columns of numbers that also hold text

    def find_fault(self) -> str:
        with self._loading:
            return self._refresh() or "; ".join(self._left_out.values())

    def connect(self, *, writing: bool, timeout: float) -> sqlite3.Connection:
        with self._loading:
            if fault := self._refresh():
                raise Misconfigured(fault)
            connection = sqlite3.connect(self._uri, timeout=timeout, uri=True)
        connection.execute("PRAGMA query_only = ON")
        return connection

    async def run(self, job: Job) -> None:
        try:
            await super().run(job)
            if self._mixed:
                await asyncio.to_thread(_refuse_to_calculate, job.text, self._mixed)
        except Rejected as error:
            if fault := self._left_out.get(str(error).removeprefix("no such table: ").removeprefix("main.").lower()):
                raise Misconfigured(fault) from None
            raise

    async def capabilities(self) -> Sequence[Offer]:
        await asyncio.to_thread(self.find_fault)
        return self._tables

    def offer_for(self, rule: ServedCapability, offers: Mapping[str, Offer]) -> Offer | None:
        """Tells a model that writes SQL of the columns of the tables that it may read."""
        allowed = {name.lower().strip('"') for name in rule.sql.tables} if rule.sql else set()
        tables = [each.description for name, each in offers.items() if allowed & {"*", name.lower()}]
        return Offer(rule.name, "; ".join(tables)) if tables else None

    def _refresh(self) -> str:
        try:
            stat = self.path.stat()
            if (seen := (stat.st_ino, stat.st_size, stat.st_mtime_ns)) != self._seen:
                self._seen, self._fault = seen, "could not be loaded"
                self._load()
                self._fault = ""
        except OSError as error:
            self._seen, self._fault = None, f"cannot be read ({error.strerror})"
        except (ValueError, sqlite3.Error) as error:
            self._fault = str(error)
        return self._fault and f"{self.path.name} {self._fault}"

    def _load(self) -> None:
        uri, tables, left_out = f"file:{os.urandom(8).hex()}?mode=memory&cache=shared", {}, {}
        keeper, mixed = sqlite3.connect(uri, uri=True, check_same_thread=False), set[str]()
        if not (grids := [grid for grid in read_grids(self.path, self._config.encoding) if grid.rows]):
            raise ValueError("is empty")
        for grid in grids:
            try:
                columns, table = columns_of(grid, self._config), self.dialect.quoted(grid.name)
                declared = ", ".join(f"{self.dialect.quoted(each.name)} {each.type}" for each in columns)
                keeper.execute(f"CREATE TABLE {table} ({declared})")
            except (ValueError, sqlite3.Error) as error:
                if len(grids) == 1:
                    raise
                left_out[grid.name.lower()] = f'{self.path.name}, in the sheet "{grid.name}", {error}'
                continue
            tables[grid.name] = declared
            mixed |= {
                each.name.lower() for each in columns if each.has_stray_text and not self._config.text_among_numbers
            }
            rows = zip(*(each.values for each in columns), strict=True)
            keeper.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", rows)
        if len(grids) == 1 and grids[0].name.lower() != self.path.stem.lower():  # as a CSV's table is named
            keeper.execute(f"CREATE VIEW {self.dialect.quoted(self.path.stem)} AS SELECT * FROM {table}")
            tables[self.path.stem] = tables[grids[0].name]
        keeper.commit()
        if self._keeper:
            self._keeper.close()
        self._keeper, self._uri, self._left_out, self._mixed = keeper, uri, left_out, mixed
        self._tables = [Offer(name, f"{self.dialect.quoted(name)} ({columns})") for name, columns in tables.items()]
