"""Gives sqlite-vec and pgvector one interface."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import apsw
import sqlite_vec

from pillion.connectors.connector import Unavailable

Statement = tuple[str, Sequence[Sequence[Any]]]  # SQL, and the parameters of each time that it runs


class Driver(Protocol):
    vector: str  # makes a vector of the JSON in a parameter
    distance: str  # between `embedding` and a vector

    def schema(self, table: str, dimensions: int) -> tuple[str, list[str]]:
        """Returns the type of the vectors' column, and the statements that index it."""

    async def has_table(self, name: str) -> bool: ...
    async def rows(self, sql: str, *parameters: object) -> list[Any]: ...
    async def change(self, *statements: Statement) -> None: ...
    async def close(self) -> None: ...


class SqliteVec:
    vector = "vec_f32({})"
    distance = "vec_distance_cosine(embedding, {})"

    def __init__(self, path: Path) -> None:
        self._path = path

    def schema(self, table: str, dimensions: int) -> tuple[str, list[str]]:
        return "BLOB", []

    async def has_table(self, name: str) -> bool:
        return self._path.exists() and bool(await self.rows("SELECT 1 FROM sqlite_master WHERE name = ?1", name))

    async def rows(self, sql: str, *parameters: object) -> list[Any]:
        return await asyncio.to_thread(self._run, [(sql, [parameters])], apsw.SQLITE_OPEN_READONLY)

    async def change(self, *statements: Statement) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        await asyncio.to_thread(self._run, statements, apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE)

    async def close(self) -> None:
        pass

    def _run(self, statements: Sequence[Statement], flags: int) -> list[Any]:
        try:
            with closing(apsw.Connection(str(self._path), flags)) as connection:
                connection.set_busy_timeout(5000)
                connection.enable_load_extension(True)
                connection.load_extension(sqlite_vec.loadable_path())
                with connection:
                    rows = [row for sql, each in statements for row in connection.executemany(sql, each)]
            return rows
        except apsw.Error as error:
            raise Unavailable(f"{self._path.name} cannot be used ({type(error).__name__})") from None


class PgVector:
    vector = "CAST(CAST({} AS text) AS vector)"
    distance = "embedding <=> {}"

    def __init__(self, url: str, max_size: int) -> None:
        import asyncpg

        self._open = partial(asyncpg.create_pool, url, min_size=0, max_size=max_size, timeout=3)
        self._errors = asyncpg.PostgresError, asyncpg.InterfaceError, OSError, ValueError
        self._pool: Any = None

    def schema(self, table: str, dimensions: int) -> tuple[str, list[str]]:
        index = f"CREATE INDEX IF NOT EXISTS {table}_near ON {table} USING hnsw (embedding vector_cosine_ops)"
        return f"vector({dimensions})", [index] * (dimensions <= 2000)  # the most that it can index

    async def has_table(self, name: str) -> bool:
        return bool((await self.rows("SELECT to_regclass(?1)", name))[0][0])

    async def rows(self, sql: str, *parameters: object) -> list[Any]:
        try:
            self._pool = self._pool or await self._open()
            return list(await self._pool.fetch(_numbered(sql), *parameters))
        except self._errors as error:
            raise _unavailable(error) from None

    async def change(self, *statements: Statement) -> None:
        if not await self.rows("SELECT 1 FROM pg_extension WHERE extname = 'vector'"):
            statements = ("CREATE EXTENSION IF NOT EXISTS vector", [()]), *statements
        try:
            async with self._pool.acquire() as connection, connection.transaction():
                await connection.execute("SELECT pg_advisory_xact_lock(hashtext('pillion_knowledge'))")
                for sql, each in statements:
                    await connection.executemany(_numbered(sql), each)
        except self._errors as error:
            raise _unavailable(error) from None

    async def close(self) -> None:
        if self._pool:
            self._pool.terminate()


def _numbered(sql: str) -> str:
    return re.sub(r"\?(?=\d)", "$", sql)


def _unavailable(error: Exception) -> Unavailable:
    about_the_extension = "extension" in str(error)
    return Unavailable(str(error).partition("\n")[0] if about_the_extension else f"PostgreSQL: {type(error).__name__}")
