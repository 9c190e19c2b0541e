"""Where tasks are kept. A commit reaches the disk before it returns: an intent must survive a machine's crash."""

from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any, Literal

from pillion.storage.database import Database
from pillion.storage.keys import DataKey
from pillion.storage.paging import Page, Where, page_of
from pillion.tasks.credentials import UpstreamCredential
from pillion.tasks.holds import HoldContext
from pillion.tasks.packing import unpack_call
from pillion.tasks.task import Reason, State, Task
from pillion.wire.headers import Headers
from pillion.wire.values import replace

FILE_NAME = "tasks.db"
MIGRATIONS = (
    """
    CREATE TABLE tasks (
        id TEXT PRIMARY KEY, agent TEXT NOT NULL, subject TEXT NOT NULL, capability TEXT NOT NULL,
        method TEXT NOT NULL, url TEXT NOT NULL,
        target TEXT NOT NULL, fingerprint TEXT NOT NULL, upstream_key TEXT NOT NULL, state TEXT NOT NULL, reason TEXT,
        status INTEGER, error TEXT, is_read INTEGER NOT NULL, attempts INTEGER NOT NULL, given INTEGER NOT NULL,
        approver_roles TEXT NOT NULL, approvers TEXT NOT NULL, decided_by TEXT, note TEXT, created REAL NOT NULL,
        sent REAL, ended REAL, approve_by REAL, lease_until REAL, callback_at REAL, callbacks INTEGER NOT NULL,
        keep_until REAL NOT NULL, waits_for TEXT, call BLOB, answer BLOB, journal BLOB
    );
    CREATE INDEX tasks_by_fingerprint ON tasks (fingerprint);
    CREATE INDEX tasks_by_target ON tasks (agent, target, sent);
    CREATE INDEX tasks_by_state ON tasks (state, agent);
    CREATE INDEX tasks_by_age ON tasks (keep_until);
    CREATE INDEX tasks_by_callback ON tasks (callback_at) WHERE callback_at IS NOT NULL;
    CREATE TABLE idempotency_keys (
        key TEXT PRIMARY KEY, task_id TEXT NOT NULL REFERENCES tasks ON DELETE CASCADE
    ) WITHOUT ROWID;
    CREATE INDEX idempotency_keys_by_task ON idempotency_keys (task_id);
    CREATE TABLE spending (
        entry TEXT PRIMARY KEY, account TEXT NOT NULL, amount INTEGER NOT NULL, time REAL NOT NULL,
        keep_until REAL NOT NULL
    );
    CREATE INDEX spending_by_account ON spending (account, time, amount);
    CREATE INDEX spending_by_age ON spending (keep_until)
    """,
    """
    ALTER TABLE tasks ADD COLUMN credential TEXT;
    ALTER TABLE tasks ADD COLUMN credential_holder TEXT NOT NULL DEFAULT '';
    DROP INDEX tasks_by_fingerprint;
    CREATE INDEX tasks_by_fingerprint ON tasks (fingerprint, credential)
    """,
    """
    ALTER TABLE tasks ADD COLUMN conversation TEXT;
    ALTER TABLE tasks ADD COLUMN end_user TEXT;
    ALTER TABLE tasks ADD COLUMN context BLOB
    """,
    """
    ALTER TABLE tasks ADD COLUMN summary TEXT;
    CREATE INDEX tasks_by_deadline ON tasks (state, approve_by);
    CREATE TABLE flow_runs (
        id TEXT PRIMARY KEY, flow TEXT NOT NULL, agent TEXT NOT NULL, conversation TEXT, end_user TEXT,
        rules_version TEXT NOT NULL, task_id TEXT, state TEXT NOT NULL, started REAL NOT NULL, updated REAL NOT NULL,
        deadline REAL NOT NULL, steps TEXT NOT NULL, at_node TEXT, waits_for TEXT, error TEXT
    );
    CREATE INDEX flow_runs_by_start ON flow_runs (started, id);
    CREATE INDEX flow_runs_by_state ON flow_runs (state);
    CREATE TABLE rule_versions (
        id TEXT PRIMARY KEY, version TEXT NOT NULL, in_force REAL NOT NULL, content BLOB NOT NULL
    );
    CREATE TABLE proposals (
        id TEXT PRIMARY KEY, team TEXT NOT NULL, author TEXT NOT NULL, note TEXT NOT NULL, created REAL NOT NULL,
        edits TEXT NOT NULL, state TEXT NOT NULL, decided_by TEXT, diff TEXT
    )
    """,
)
_COLUMNS = [field.name for field in fields(Task)]
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM tasks"
_SEARCHED = ("id", "agent", "capability", "url", "conversation", "end_user", "summary", "decided_by")
_SAVE = f"""
    INSERT INTO tasks AS task ({", ".join(_COLUMNS)}, call, answer, context)
    VALUES ({", ".join("?" * (len(_COLUMNS) + 3))})
    ON CONFLICT (id) DO UPDATE SET {", ".join(f"{column} = excluded.{column}" for column in _COLUMNS[1:])},
        answer = excluded.answer, context = coalesce(excluded.context, task.context)
"""


_values_of = attrgetter(*_COLUMNS)


class TaskStore:
    def __init__(self, database: Database, key: DataKey) -> None:
        self.database = database
        self.execute = database.execute
        self._key = key

    async def save(
        self,
        task: Task,
        *,
        call: bytes | None = None,
        response: bytes | None = None,
        context: HoldContext | None = None,
    ) -> None:
        """Stores a task. `call` is kept from its first save, `response` from its last, and `context` until replaced."""
        sealed = [each and self._key.seal(each, task.id) for each in (call, response, context and context.packed())]
        await self.execute(_SAVE, [*_values_of(task), *sealed])

    async def content(self, task_id: str, column: Literal["call", "answer", "journal", "context"]) -> bytes | None:
        rows = await self.execute(f"SELECT {column} FROM tasks WHERE id = ?", (task_id,))
        return self._key.unseal(rows[0][0], task_id) if rows and rows[0][0] else None

    async def size_of_call(self, task_id: str) -> int:
        rows = await self.execute("SELECT length(call) FROM tasks WHERE id = ?", (task_id,))
        return (rows[0][0] or 0) if rows else 0

    async def hold_context(self, task_id: str) -> HoldContext:
        return HoldContext.unpacked(await self.content(task_id, "context"))

    async def keep_journal(self, task_id: str, journal: bytes) -> None:
        await self.execute("UPDATE tasks SET journal = ? WHERE id = ?", (self._key.seal(journal, task_id), task_id))

    async def mark_delivered(self, task: Task) -> None:
        await self.execute("UPDATE tasks SET given = 1 WHERE id = ? AND ended = ?", (task.id, task.ended))

    async def attach_key(self, key: str, task_id: str) -> None:
        sql = "INSERT INTO idempotency_keys VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET task_id = excluded.task_id"
        await self.execute(sql, (key, task_id))

    async def by_id(self, task_id: str) -> Task | None:
        if "\0" in task_id:  # it may come from a URL; PostgreSQL would fail on it, and be taken for down
            return None
        return next(iter(await self._select("id = ?", task_id)), None)

    async def by_key(self, keys: Sequence[str], now: float) -> Task | None:
        keyed = f"SELECT task_id FROM idempotency_keys WHERE key IN ({_marks(keys)})"
        where = f"id IN ({keyed}) AND keep_until > ? ORDER BY rowid DESC"
        return next(iter(await self._select(where, *keys, now)), None)

    async def has_key(self, task: Task) -> bool:
        return bool(await self.execute("SELECT 1 FROM idempotency_keys WHERE task_id = ? LIMIT 1", (task.id,)))

    async def alike(self, fingerprints: Sequence[str], credential: UpstreamCredential, now: float) -> list[Task]:
        """Finds the earlier writes that a new one may repeat, newest first.

        They are the newest with its credential, and those with another whose outcome is open or whose holder is the
        same. A task of format 1 gets its credential from its stored request.
        """
        kept = f"fingerprint IN ({_marks(fingerprints)}) AND (keep_until > ? OR state = 'running')"
        own = f"credential IN ({_marks(credential.digests)})"
        is_open = "state IN ('pending', 'running', 'unknown') OR (state = 'succeeded' AND given = 0)"
        relevant = f"credential IS NULL OR {own} OR {is_open} OR credential_holder = ?"
        values = *fingerprints, now, *credential.digests, credential.holder or "none"
        if self.database.surely_has_none(f"SELECT 1 FROM tasks WHERE {kept} LIMIT 1", [*fingerprints, now]):
            return []
        found = await self._select(f"{kept} AND ({relevant}) ORDER BY rowid DESC LIMIT 1000", *values)
        return [task if task.credential else await self._with_credential(task) for task in found]

    async def _with_credential(self, task: Task) -> Task:
        packed = await self.content(task.id, "call")
        credential = UpstreamCredential.of(
            unpack_call(packed, task).operation.headers if packed else Headers(), self._key
        )
        return replace(task, credential=credential.digests[0], credential_holder=credential.holder)

    async def kinds(self, where: Where) -> list[tuple[str, ...]]:
        """Lists each agent and capability among the tasks that fit, with the approvers' roles that were stored."""
        sql = f"SELECT DISTINCT agent, capability, approver_roles FROM tasks WHERE {where}"
        return list(map(tuple, await self.execute(sql, where.values)))

    async def page(self, where: Where, words: str | None, limit: int, after: str | None) -> Page[Task]:
        """Returns the tasks that fit, newest first."""
        columns, where = f"rowid, {', '.join(_COLUMNS)}", where.finding(words, _SEARCHED)
        rows, total, following = await page_of(self.execute, columns, "tasks", where, {"rowid": int}, limit, after)
        return Page([_task({name: row[name] for name in _COLUMNS}) for row in rows], total, following)

    async def lacking_a_summary(self) -> list[Task]:
        needs_a_person = "state = 'unknown' OR (state = 'pending' AND approve_by IS NOT NULL)"
        return await self._select(f"({needs_a_person}) AND summary IS NULL LIMIT 200")

    async def keep_summary(self, task: Task, summary: str) -> None:
        await self.execute("UPDATE tasks SET summary = ? WHERE id = ?", (summary, task.id))

    async def unfinished(self, now: float) -> list[Task]:
        """Returns the tasks that may have been cut off, are free to be sent, or have waited too long for approval."""
        cut_off = "state = 'running' AND coalesce(lease_until, 0) < ?1"
        ahead = "SELECT 1 FROM tasks AS step WHERE step.id = task.waits_for AND step.state IN ('pending', 'running')"
        # Each part has an index, so that tasks which only wait cost nothing.
        free = (
            f"{_SELECT} AS task WHERE state = 'pending' AND approve_by {due} AND NOT EXISTS ({ahead})"
            for due in ("IS NULL", "<= ?1")
        )
        rows = await self.execute(" UNION ALL ".join([f"{_SELECT} WHERE {cut_off}", *free]), [now])
        return [_task(dict(row)) for row in rows]

    async def due_a_callback(self, now: float) -> list[Task]:
        return await self._select("callback_at <= ? AND state NOT IN ('pending', 'running') LIMIT 100", now)

    async def note_callback(self, task: Task, next_at: float | None) -> bool:
        """Records an attempt at a callback. Returns False if another sidecar recorded it first."""
        sql = "UPDATE tasks SET callback_at = ?, callbacks = callbacks + 1 WHERE id = ? AND callbacks = ? RETURNING 1"
        return bool(await self.execute(sql, (next_at, task.id, task.callbacks)))

    async def renew_leases(self, ids: Sequence[str], until: float) -> None:
        await self.execute(
            f"UPDATE tasks SET lease_until = ? WHERE id IN ({_marks(ids)}) AND state = 'running'", (until, *ids)
        )

    async def count(self, state: State, agent: str) -> int:
        sql = "SELECT count(*) FROM tasks WHERE state = ? AND agent = ?"
        return int((await self.execute(sql, (state, agent)))[0][0])

    async def wrote_since(self, task: Task) -> bool:
        """Goes by the order of the rows as well as by the time, since the clock may have stepped back."""
        later = "sent > ?3 OR (sent IS NOT NULL AND rowid > (SELECT rowid FROM tasks WHERE id = ?4))"
        other = "agent = ?1 AND target = ?2 AND is_read = 0 AND fingerprint <> ?5 AND subject = ?6"
        sql = f"SELECT 1 FROM tasks WHERE {other} AND ({later}) LIMIT 1"
        return bool(
            await self.execute(sql, (task.agent, task.target, task.sent, task.id, task.fingerprint, task.subject))
        )

    async def last_activity(self) -> float | None:
        rows = await self.execute("SELECT created FROM tasks ORDER BY rowid DESC LIMIT 1")
        return rows[0][0] if rows else None

    async def forget_old(self, now: float) -> None:
        old = "SELECT id FROM tasks WHERE keep_until <= ? AND state NOT IN ('pending', 'running') LIMIT 2000"
        await self.execute(f"DELETE FROM tasks WHERE id IN ({old})", (now,))
        await self.execute("DELETE FROM spending WHERE keep_until <= ?", (now,))

    async def _select(self, where: str, *parameters: object) -> list[Task]:
        return [_task(dict(row)) for row in await self.execute(f"{_SELECT} WHERE {where}", parameters)]


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def _task(row: dict[str, Any]) -> Task:
    row |= {"state": State(row["state"]), "reason": row["reason"] and Reason(row["reason"])}
    return replace(Task(**row), given=bool(row["given"]), is_read=bool(row["is_read"]))
