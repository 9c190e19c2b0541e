"""Reads the files that make a policy into memory, so that what is compared for change is what gets loaded."""

import fcntl
import hashlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pillion.policy import yaml_source
from pillion.policy.problems import InvalidFiles, Place, Problem


class File(NamedTuple):
    name: str  # as shown to users
    content: bytes


class StillOpen(InvalidFiles):
    pass


def read_file(path: Path, name: str, *, closed_only: bool = False) -> File:
    try:
        with path.open("rb") as file:
            if closed_only and _has_a_writer(file.fileno()):
                raise StillOpen(
                    Problem(Place(name), "is still open for writing; it is loaded once its writer closes it")
                )
            return File(name, file.read(yaml_source.MAX_BYTES + 1))
    except OSError as error:
        raise InvalidFiles(Problem(Place(name), f"cannot be read: {error.strerror}")) from None


def _has_a_writer(descriptor: int) -> bool:
    """Asks for a read lease, which Linux refuses while a file is open for writing, and which keeps writers out.

    Only the file's owner or root can have one. For anyone else, the file's staying unchanged must do.
    """
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # the default signal for a waiting writer is fatal
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError) and not _is_on_nfs(descriptor)
    return False


def _is_on_nfs(descriptor: int) -> bool:
    """Reports whether a file is on NFS.

    There, a lease is refused in the same way for want of a delegation from the server.
    """
    device = os.fstat(descriptor).st_dev
    mounts = (line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines())
    own = (each for each in mounts if each[2] == f"{os.major(device)}:{os.minor(device)}")
    return any(each[each.index("-") + 1].startswith(("nfs", "cifs", "smb")) for each in own)


def read_rule_files(folder: Path, *, closed_only: bool = False) -> tuple[File, ...]:
    paths = [folder] if folder.is_file() else sorted(_rule_paths(folder))
    if not paths:
        what = "holds no *.yaml file" if folder.is_dir() else "does not exist"
        raise InvalidFiles(Problem(Place(str(folder)), f"the rules folder {what}; pillion init writes a starter"))
    return tuple(read_file(path, str(path.relative_to(folder.parent)), closed_only=closed_only) for path in paths)


def _rule_paths(top: Path) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:  # skipping it could drop a `deny`
        if top.exists():
            raise InvalidFiles(Problem(Place(str(error.filename)), f"cannot be read: {error.strerror}"))

    seen: set[Path] = set()
    for folder, subfolders, names in os.walk(top, onerror=unreadable, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (Path(folder, n) for n in names if n.lower().endswith((".yaml", ".yml")) and not n.startswith("."))


def version_of(files: tuple[File, ...]) -> str:
    """Returns a hash of the rule files, which is the same on every machine."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(hashlib.sha256(file.content).digest())
    return digest.hexdigest()[:12]
