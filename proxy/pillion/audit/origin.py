"""Detects a data folder that was restored or copied, whose next records would repeat exported sequence numbers.

Such a folder gives its records a new suffix to the instance's name. A copy is known by an empty file, whose change
time no tool can preserve; a restored audit.db by being shorter than it was.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from pillion.storage.files import StoreError, write_atomically

_FORMAT = 1


def note_origin(data: Path, last_seq: int) -> str:
    """Returns the suffix for this folder's records, which is empty until it has been restored."""
    path, mark = data / "origin.json", data / "origin.mark"
    try:
        known = json.loads(path.read_bytes()) if path.exists() else None
        if known and known["version"] != _FORMAT:
            raise StoreError(f"{path} was written by a newer Pillion; upgrade")
        if not mark.exists():
            mark.touch()
        identity = [mark.stat().st_ino, mark.stat().st_ctime_ns]
        is_restored = known and (known["mark"] != identity or known["seq"] > last_seq)
        suffix: str = f"~{os.urandom(4).hex()}" if is_restored else known["suffix"] if known else ""
    except (ValueError, LookupError, TypeError):
        raise StoreError(f"{path} is damaged; remove it") from None
    with suppress(OSError):  # on a full disk, the sidecar must still start and say so
        content = {"version": _FORMAT, "mark": identity, "seq": last_seq, "suffix": suffix}
        write_atomically(path, json.dumps(content).encode())
    return suffix
