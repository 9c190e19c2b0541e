"""Every sidecar's audit in one table. Each ships from its own store, so an outage only delays it."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from pillion.audit.chain import GENESIS, Checkpoint, Link, public_key_path, read_public_key
from pillion.audit.log import AuditLog
from pillion.audit.record import Record
from pillion.audit.search import local
from pillion.audit.verify import BrokenChain, Verified, Walk
from pillion.fleet.postgres import SharedDatabase
from pillion.storage.files import StoreError

_BATCH = 1000
_RECORDS = f"""
    SELECT seq, {", ".join(Record._fields)}, hash FROM pillion_records WHERE chain = $1 AND seq > $2 ORDER BY seq
"""
_CURSORS = """
    SELECT (SELECT coalesce(max(seq), 0) FROM pillion_records WHERE chain = ?1),
           (SELECT coalesce(max(id), 0) FROM pillion_checkpoints WHERE chain = ?1)
"""


class Shipper:
    def __init__(self, log: AuditLog, database: SharedDatabase, instance: str) -> None:
        self.shipped = 0
        self._log, self._database, self._instance = log, database, instance
        self._key = read_public_key(public_key_path(log.path.parent)).public_bytes_raw()
        self._chain = hashlib.sha256(self._key).hexdigest()[:16]
        self._checkpoint: int | None = None  # None until the table has been asked how far it is

    async def catch_up(self) -> None:
        checkpoint, self._checkpoint, query = self._checkpoint, None, local(self._log.path)
        if checkpoint is None:
            register = "INSERT INTO pillion_chains VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            await self._database.execute(register, (self._chain, self._instance, self._key))
            [(self.shipped, checkpoint)] = await self._database.execute(_CURSORS, [self._chain])
        # Read first, so that no checkpoint arrives ahead of the record that it signs.
        checkpoints = await query("SELECT * FROM checkpoints WHERE id > ? ORDER BY id LIMIT ?", (checkpoint, _BATCH))
        while rows := await query("SELECT * FROM records WHERE seq > ? ORDER BY seq LIMIT ?", (self.shipped, _BATCH)):
            await self._copy("pillion_records", rows)
            self.shipped = rows[-1]["seq"]
            if len(rows) < _BATCH:
                break
        if checkpoints:
            await self._copy("pillion_checkpoints", checkpoints)
        self._checkpoint = checkpoints[-1]["id"] if checkpoints else checkpoint

    async def finish(self, within: float) -> None:
        with suppress(StoreError, TimeoutError):  # the rest goes after the next start
            async with asyncio.timeout(within):
                await self._log.checkpoint()
                await self.catch_up()

    async def _copy(self, table: str, rows: Any) -> None:
        async with self._database.connection() as connection:
            records = [(self._chain, *row.values()) for row in rows]
            await connection.copy_records_to_table(table, records=records, columns=["chain", *rows[0]], timeout=10)


async def verify_all(database: SharedDatabase, since: str | None) -> AsyncIterator[tuple[str, Verified | BrokenChain]]:
    """Each chain, from its start or from its last checkpoint before `since`."""
    async with database.connection() as connection, connection.transaction(isolation="repeatable_read", readonly=True):
        known = await connection.fetch("SELECT * FROM pillion_chains ORDER BY instance")
        for (chain,) in await connection.fetch(
            "SELECT DISTINCT chain FROM pillion_checkpoints EXCEPT SELECT chain FROM pillion_chains"
        ):
            yield chain, BrokenChain(1, "and all after it have lost their public key")
        for chain, instance, key in known:
            sql = f"SELECT {', '.join(Checkpoint._fields)} FROM pillion_checkpoints WHERE chain = $1"
            checkpoints = [Checkpoint(*row) for row in await connection.fetch(sql, chain)]
            start = max(
                (Link(each.seq, each.hash) for each in checkpoints if since and each.time < since), default=GENESIS
            )
            try:
                walk = Walk(Ed25519PublicKey.from_public_bytes(key), checkpoints, start)
                async for row in connection.cursor(_RECORDS, chain, start.seq, prefetch=_BATCH):
                    walk.step(*row)
                yield f"{instance} ({chain})", walk.end()
            except BrokenChain as broken:
                yield f"{instance} ({chain})", broken
