"""Every sidecar's audit in one table. Each ships from its own store, so an outage only delays it."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from pillion.audit.chain import GENESIS, Checkpoint, CheckpointKind, Link, public_key_path, read_public_key
from pillion.audit.log import AuditLog
from pillion.audit.search import local
from pillion.audit.verify import BrokenChain, Verified, Walk
from pillion.fleet.postgres import SharedDatabase
from pillion.storage.files import StoreError

_BATCH = 1000
_RECORDS = """
    SELECT * FROM pillion_records
    WHERE chain = $1 AND seq > $2 AND seq <= $3 ORDER BY seq
"""
# A checkpoint remembers how far a chain had come once its records are pruned.
_PLACE = """
    WITH registered AS (INSERT INTO pillion_chains VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING),
        signed AS (SELECT id, seq, hash FROM pillion_checkpoints WHERE chain = ?1 ORDER BY id DESC LIMIT 1)
    SELECT seq, hash, coalesce((SELECT id FROM signed), 0) FROM (
        (SELECT seq, hash FROM pillion_records WHERE chain = ?1 ORDER BY seq DESC LIMIT 1)
        UNION ALL SELECT seq, hash FROM signed UNION ALL SELECT 0, ''
    ) AS ends ORDER BY seq DESC LIMIT 1
"""
_ANY_NEW = "SELECT 1 FROM records WHERE seq > ? UNION ALL SELECT 1 FROM checkpoints WHERE id > ? LIMIT 1"


class Shipper:
    """Asks the table how far it is before each shipment, since either side may have gone back to a backup."""

    def __init__(self, log: AuditLog, database: SharedDatabase, instance: str) -> None:
        self.shipped = 0
        self._log, self._database, self._instance = log, database, instance
        self._local = local(log.path)
        self._key = read_public_key(public_key_path(log.path.parent)).public_bytes_raw()
        self._forks: int | None = None
        self._checkpoint = 0

    @property
    def _chain(self) -> str:
        return hashlib.sha256(self._key + bytes(self._forks or 0)).hexdigest()[:16]

    async def catch_up(self) -> None:
        query = self._local
        if self._forks is not None and not await query(_ANY_NEW, (self.shipped, self._checkpoint)):
            return
        await self._find_place()
        # Read first, so that no checkpoint arrives ahead of the record that it signs.
        signed = await query("SELECT * FROM checkpoints WHERE id > ? ORDER BY id LIMIT ?", (self._checkpoint, _BATCH))
        while rows := await query("SELECT * FROM records WHERE seq > ? ORDER BY seq LIMIT ?", (self.shipped, _BATCH)):
            await self._copy("pillion_records", rows)
            self.shipped = rows[-1]["seq"]
            if len(rows) < _BATCH:
                break
        # What retention removed here after it was shipped must not excuse a gap there.
        if wanted := [
            each for each in signed if each["kind"] == CheckpointKind.HEAD or not await self._has(each["seq"])
        ]:
            await self._copy("pillion_checkpoints", wanted)
        self._checkpoint = signed[-1]["id"] if signed else self._checkpoint

    async def _find_place(self) -> None:
        """Finds where to resume shipping.

        A store that no longer continues its chain in the table is shipped whole, as another chain.
        """
        if self._forks is None:
            sql = "SELECT greatest(count(*) - 1, 0) FROM pillion_chains WHERE public_key = ?"
            [(self._forks,)] = await self._database.execute(sql, [self._key])
        while True:
            [(seq, theirs, checkpoint)] = await self._database.execute(_PLACE, (self._chain, self._instance, self._key))
            differs = await self._local("SELECT 1 FROM records WHERE seq = ? AND hash <> ?", (seq, theirs))
            if seq <= self._log.head.seq and not differs:
                self.shipped, self._checkpoint = seq, checkpoint
                return
            self._forks += 1

    async def _has(self, seq: int) -> bool:
        sql = "SELECT 1 FROM pillion_records WHERE chain = ? AND seq = ?"
        return bool(await self._database.execute(sql, (self._chain, seq)))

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
    """Verifies each chain, from its start or its last checkpoint before `since`, and afresh after each signed gap."""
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
            gaps = {Link(each.seq, each.hash) for each in checkpoints if each.kind == CheckpointKind.DROPPED}
            starts = [start, *sorted(gap for gap in gaps if gap > start)]
            for first, until in zip(starts, [*(each.seq for each in starts[1:]), 2**63 - 1], strict=True):
                name = f"{instance} ({chain})" + f", which never shipped record {first.seq}" * (first in gaps)
                try:
                    within = (each for each in checkpoints if each.seq < until)
                    walk = Walk(Ed25519PublicKey.from_public_bytes(key), within, first)
                    async for row in connection.cursor(_RECORDS, chain, first.seq, until, prefetch=_BATCH):
                        walk.step(dict(row))
                    if (whole := walk.end()).last > first.seq or first == starts[-1]:
                        yield name, whole
                except BrokenChain as broken:
                    yield name, broken
