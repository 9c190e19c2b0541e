"""Walks the chain, and names the first record that is not as it was written."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from pillion.audit.chain import GENESIS, Checkpoint, Link, Vouches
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


def verify(path: Path, key: Ed25519PublicKey, kept_elsewhere: Iterable[Checkpoint] = ()) -> Verified:
    with reading(path, len(MIGRATIONS)) as store:
        checkpoints = [*(Checkpoint(*row) for row in store.execute(_CHECKPOINTS)), *kept_elsewhere]
        vouched: dict[int, set[str]] = defaultdict(set)
        for checkpoint in checkpoints:
            if not checkpoint.is_signed_by(key):
                raise BrokenChain(checkpoint.seq, "has a checkpoint that this key did not sign")
            vouched[checkpoint.seq].add(checkpoint.hash)
        start = max((Link(c.seq, c.hash) for c in checkpoints if c.kind == Vouches.DROPPED), default=GENESIS)
        last = _walk(store, start, vouched)
        [written] = store.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'records'").fetchone()
    signed = max(vouched, default=0)
    if max(signed, written) > last:
        raise BrokenChain(last + 1, f"is missing: the log had reached record {max(signed, written)}")
    return Verified(start.seq, signed, last)


def _walk(store: sqlite3.Connection, link: Link, vouched: dict[int, set[str]]) -> int:
    last_signed = link.seq
    for seq, *record, stored_hash in store.execute(
        f"SELECT seq, {', '.join(Record._fields)}, hash FROM records ORDER BY seq"
    ):
        link = link.followed_by(record)
        if seq != link.seq:
            raise BrokenChain(min(seq, link.seq), "is missing" if seq > link.seq else "was put back after retention")
        if stored_hash != link.hash:
            raise BrokenChain(seq, "was edited or moved: its hash does not fit")
        if seq in vouched:
            if vouched[seq] != {link.hash}:
                raise BrokenChain(last_signed + 1, f"or one up to {seq} was rewritten: a checkpoint has another hash")
            last_signed = seq
    return link.seq


def newest_checkpoint(path: Path) -> Checkpoint | None:
    with reading(path, len(MIGRATIONS)) as store:
        row = store.execute(f"{_CHECKPOINTS} ORDER BY seq DESC LIMIT 1").fetchone()
    return Checkpoint(*row) if row else None
