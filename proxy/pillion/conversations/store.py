"""Stores each conversation as one head row, and encrypted entries for the changes since its last snapshot."""

import json
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass, fields
from typing import Any

from pillion.conversations.state import Change, Summary
from pillion.storage.database import Database, Statement
from pillion.storage.files import StoreError
from pillion.storage.keys import DataKey
from pillion.storage.paging import Page, Where, page_of

FILE_NAME = "conversations.db"
MIGRATIONS = (
    """
    CREATE TABLE conversations (
        id TEXT PRIMARY KEY, agent TEXT NOT NULL, name TEXT, end_user TEXT, started REAL NOT NULL,
        active REAL NOT NULL, generation TEXT NOT NULL, version INTEGER NOT NULL, size INTEGER NOT NULL,
        summary TEXT NOT NULL
    );
    CREATE INDEX conversations_by_activity ON conversations (active);
    CREATE TABLE conversation_entries (
        conversation TEXT REFERENCES conversations ON DELETE CASCADE, version INTEGER, content BLOB NOT NULL,
        PRIMARY KEY (conversation, version)
    )
    """,
)


@dataclass(frozen=True)
class Head:
    id: str
    agent: str
    name: str | None  # in the form that audit has, like `end_user`
    end_user: str | None
    started: float
    active: float
    generation: str  # changes whenever entries are removed, so that a reader knows to start again
    version: int = 0
    size: int = 0  # of its entries
    summary: Summary = Summary()  # noqa: RUF009 (frozen)


_COLUMNS = [each.name for each in fields(Head)]
_SAVE = f"""
    INSERT INTO conversations ({", ".join(_COLUMNS)}) VALUES ({", ".join("?" * len(_COLUMNS))})
    ON CONFLICT (id) DO UPDATE SET {", ".join(f"{column} = excluded.{column}" for column in _COLUMNS[1:])}
"""
_READ = """
    SELECT head.*, entry.content FROM conversations AS head LEFT JOIN conversation_entries AS entry
        ON entry.conversation = head.id AND entry.version > CASE WHEN head.generation = ? THEN ? ELSE 0 END
    WHERE head.id = ? ORDER BY entry.version
"""


class ConversationStore:
    def __init__(self, database: Callable[[], Database], key: DataKey) -> None:
        self._database, self._key = database, key

    def locked(self, conversation: str) -> AbstractAsyncContextManager[object]:
        return self._database().excluding_others([f"conversation {conversation}"])

    async def read(self, conversation: str, known: Head | None) -> tuple[Head | None, list[Change | None]]:
        """Returns the head, and the entries that a reader of `known` lacks. One that cannot be decrypted is None."""
        since = (known.generation, known.version) if known else ("", 0)
        rows = await self._database().execute(_READ, (*since, conversation))
        entries = [self._opened(row["content"], conversation) for row in rows if row["content"]]
        return _head(rows[0]) if rows else None, entries

    def sealed(self, change: Change, conversation: str) -> bytes:
        return (encoded := change.encode()) and self._key.seal(encoded, conversation)

    async def write(self, head: Head, entry: bytes, *, replacing: bool) -> None:
        """Saves a head with one more entry, or with only that entry. The caller is inside `locked`."""
        values = vars(head) | {"summary": json.dumps(asdict(head.summary))}
        statements: list[Statement] = [(_SAVE, list(values.values()))]
        if replacing:
            statements.append(("DELETE FROM conversation_entries WHERE conversation = ?", [head.id]))
        if entry:
            statements.append(("INSERT INTO conversation_entries VALUES (?, ?, ?)", [head.id, head.version, entry]))
        await self._database().execute_all(statements)

    async def touch(self, conversation: str, now: float, active_since: float) -> None:
        sql = "UPDATE conversations SET active = ?1 WHERE id = ?2 AND active >= ?3 AND active < ?1"
        await self._database().execute(sql, (now, conversation, active_since))

    async def delete(self, conversation: str) -> None:
        await self._database().execute("DELETE FROM conversations WHERE id = ?", (conversation,))

    async def delete_idle(self, before: float) -> bool:
        """Deletes some conversations that have ended, and reports whether there may be more."""
        some = "SELECT id FROM conversations WHERE active < ?1 LIMIT 1000"
        sql = f"DELETE FROM conversations WHERE id IN ({some}) AND active < ?1 RETURNING 1"
        return len(await self._database().execute(sql, (before,))) == 1000

    async def last_activity(self) -> float | None:
        [(latest,)] = await self._database().execute("SELECT max(active) FROM conversations")
        return None if latest is None else float(latest)

    async def totals(self) -> list[tuple[str, int, int]]:
        """Returns each agent with the number of its conversations, and the size of their entries."""
        rows = await self._database().execute("SELECT agent, count(*), sum(size) FROM conversations GROUP BY agent")
        return [(agent, count, int(size)) for agent, count, size in rows]

    async def least_active_with_entries(self) -> list[Head]:
        sql = "SELECT * FROM conversations WHERE size > 0 ORDER BY active LIMIT 500"
        return list(map(_head, await self._database().execute(sql)))

    async def page(self, where: Where, words: str | None, limit: int, after: str | None = None) -> Page[Head]:
        """Lists the conversations that fit, the most recently active first."""
        where, order = (
            where.finding(words, ("id", "agent", "name", "end_user", "summary")),
            {"active": float, "id": str},
        )
        rows, total, following = await page_of(
            self._database().execute, "*", "conversations", where, order, limit, after
        )
        return Page(list(map(_head, rows)), total, following)

    def _opened(self, content: bytes, conversation: str) -> Change | None:
        try:
            return Change.decode(self._key.unseal(content, conversation))
        except StoreError:  # its key has been retired
            return None


def _head(row: Any) -> Head:
    values: dict[str, Any] = {name: row[name] for name in _COLUMNS} | {"summary": Summary(**json.loads(row["summary"]))}
    return Head(**values)
