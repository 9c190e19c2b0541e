"""The versions of the rules in the fleet's database, and which of them each sidecar runs."""

import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from pillion import clock
from pillion.policy.files import File, StoredRules, packed_files, unpacked_files
from pillion.storage.database import Database

STORED_FOLDER = "rules"  # what every stored file's name starts with, whichever folder it came from
_GONE_AFTER = 60
_REPORT = """
    INSERT INTO sidecars VALUES (?, ?, ?, ?, ?) ON CONFLICT (instance) DO UPDATE
    SET number = excluded.number, version = excluded.version, errors = excluded.errors, seen = excluded.seen
"""


class Outdated(Exception):
    """Someone else has stored a version since the one that an edit started from."""


class StoredVersion(NamedTuple):
    number: int
    time: float
    version: str  # the hash that audit records carry
    author: str
    note: str


class RuleStore:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    async def newest(self, unless: StoredRules | None = None) -> StoredRules:
        """Returns the newest rules. If they have the number of `unless`, they are not fetched again."""
        [(number,)] = await self._execute("SELECT coalesce(max(number), 0) FROM rule_sets")
        if unless and number in (0, unless.number):  # an emptied store revokes nothing
            return unless
        return await self.numbered(number) or StoredRules()

    async def numbered(self, number: int) -> StoredRules | None:
        rows = await self._execute("SELECT files FROM rule_sets WHERE number = ?", [number])
        return StoredRules(number, unpacked_files(json.loads(zlib.decompress(rows[0][0])))) if rows else None

    async def history(self, limit: int = 2**31) -> list[StoredVersion]:
        sql = f"SELECT {', '.join(StoredVersion._fields)} FROM rule_sets ORDER BY number DESC LIMIT ?"
        return [StoredVersion(*row) for row in await self._execute(sql, [limit])]

    async def add(self, after: int, files: tuple[File, ...], version: str, author: str, note: str) -> int:
        """Stores the version that follows the number `after`, and returns its number. Raises `Outdated`."""
        content = zlib.compress(json.dumps(packed_files(files)).encode())
        sql = "INSERT INTO rule_sets VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1"
        if not await self._execute(sql, [after + 1, clock.now(), version, author, note.replace("\0", ""), content]):
            raise Outdated
        return after + 1

    async def report(self, instance: str, number: int, version: str, errors: Mapping[str, str]) -> None:
        await self._execute(_REPORT, [instance, number, version, json.dumps(errors), now := clock.now()])
        await self._execute("DELETE FROM sidecars WHERE seen < ?", [now - _GONE_AFTER])

    async def sidecars(self) -> list[dict[str, Any]]:
        rows = await self._execute("SELECT * FROM sidecars ORDER BY instance")
        return [dict(row) | {"errors": json.loads(row["errors"])} for row in rows]
