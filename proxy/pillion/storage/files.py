"""Files that appear whole or not at all, and a folder that one sidecar has to itself."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class StoreError(Exception):
    """A store cannot be opened, read or written. The message names it and the cause."""


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700 if mode == 0o600 else 0o755)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
        draft.write(content)
        draft.flush()
        os.fchmod(draft.fileno(), mode)
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class PinnedFiles:
    """Notifications that an open file was deleted or replaced. Writes to it would still succeed, and all be lost."""

    def __init__(self) -> None:
        self._inodes: dict[str, int] = {}

    def add(self, *paths: Path) -> None:
        self._inodes |= {str(path): path.stat().st_ino for path in paths}

    def check(self) -> None:
        for path, inode in self._inodes.items():
            with suppress(FileNotFoundError, NotADirectoryError):
                if os.stat(path).st_ino == inode:  # noqa: PTH116  (on the path of every call)
                    continue
            raise StoreError(f"{path} was deleted or replaced while Pillion ran; restart it")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Locks the data folder for this process.

    Two sidecars on one folder would fork the audit chain, and each take the other's running writes for lost.
    """
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(f"another sidecar is using {folder}; stop it, or set data to another folder") from None
        yield
