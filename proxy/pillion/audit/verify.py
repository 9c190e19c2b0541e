"""Walks the chain, and names the first record that is not as it was written."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from pillion.audit.chain import GENESIS, Checkpoint, CheckpointKind, Link
from pillion.audit.record import MIGRATIONS, Record
from pillion.storage.sqlite import reading

_CHECKPOINTS = f"SELECT {', '.join(Checkpoint._fields)} FROM checkpoints"


class BrokenChain(Exception):
    def __init__(self, seq: int, what: str) -> None:
        super().__init__(f"record {seq} {what}")
        self.seq = seq


class Verified(NamedTuple):
    dropped: int  # the last record that retention removed
    signed: int
    last: int


class Walk:
    def __init__(self, key: Ed25519PublicKey, checkpoints: Iterable[Checkpoint], start: Link) -> None:
        self._start = self._link = start
        self._last_signed = start.seq
        self._vouched: dict[int, set[str]] = defaultdict(set)
        for checkpoint in checkpoints:
            if not checkpoint.is_signed_by(key):
                raise BrokenChain(checkpoint.seq, "has a checkpoint that this key did not sign")
            self._vouched[checkpoint.seq].add(checkpoint.hash)

    def step(self, row: Mapping[str, Any]) -> None:
        seq = row["seq"]
        link = self._link = self._link.followed_by(Record._make(map(row.get, Record._fields)))
        if seq != link.seq:
            raise BrokenChain(min(seq, link.seq), "is missing" if seq > link.seq else "was put back after retention")
        if row["hash"] != link.hash:
            raise BrokenChain(seq, "was edited or moved: its hash does not fit")
        if seq in self._vouched:
            if self._vouched[seq] != {link.hash}:
                raise BrokenChain(
                    self._last_signed + 1, f"or one up to {seq} was rewritten: a checkpoint has another hash"
                )
            self._last_signed = seq

    def end(self, written: int = 0) -> Verified:
        signed = max(self._vouched, default=0)
        if max(signed, written) > self._link.seq:
            raise BrokenChain(self._link.seq + 1, f"is missing: the log had reached record {max(signed, written)}")
        return Verified(self._start.seq, signed, self._link.seq)


def verify(path: Path, key: Ed25519PublicKey, kept_elsewhere: Iterable[Checkpoint] = ()) -> Verified:
    with reading(path, len(MIGRATIONS)) as store:
        checkpoints = [*(Checkpoint(*row) for row in store.execute(_CHECKPOINTS)), *kept_elsewhere]
        start = max((Link(c.seq, c.hash) for c in checkpoints if c.kind == CheckpointKind.DROPPED), default=GENESIS)
        walk = Walk(key, checkpoints, start)
        for row in store.execute("SELECT * FROM records ORDER BY seq"):
            walk.step(dict(row))
        [written] = store.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'records'").fetchone()
    return walk.end(written)


def newest_checkpoint(path: Path) -> Checkpoint | None:
    with reading(path, len(MIGRATIONS)) as store:
        row = store.execute(f"{_CHECKPOINTS} ORDER BY seq DESC LIMIT 1").fetchone()
    return Checkpoint(*row) if row else None
