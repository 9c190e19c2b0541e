"""Reads the files that make a policy into memory, so that what is compared for change is what gets loaded."""

import fcntl
import hashlib
import os
import signal
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pillion.policy import yaml_source
from pillion.policy.problems import InvalidFiles, Place, Problem


class File(NamedTuple):
    name: str  # as shown to users
    content: bytes


# The rule files of each team, and under "" those that no team owns. A team's may be unreadable.
RuleSet = Mapping[str, tuple[File, ...] | Problem]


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


def read_rule_files(folder: Path, teams: Collection[str] = (), *, closed_only: bool = False) -> RuleSet:
    def read(paths: Iterable[Path]) -> tuple[File, ...]:
        return tuple(read_file(p, str(p.relative_to(folder.parent)), closed_only=closed_only) for p in sorted(paths))

    rules: dict[str, tuple[File, ...] | Problem] = {"": read([folder] if folder.is_file() else _paths(folder, teams))}
    for team in teams:
        try:
            rules[team] = read(_paths(folder / team))
        except InvalidFiles as invalid:
            rules[team] = invalid.problems[0]
    if not any(rules.values()) and not (teams and folder.is_dir()):
        what = "holds no *.yaml file" if folder.is_dir() else "does not exist"
        raise InvalidFiles(Problem(Place(str(folder)), f"the rules folder {what}; pillion init writes a starter"))
    return rules


def folder_of(file: str) -> str:
    """Returns the folder, directly inside the rules folder, that a file is under."""
    _, *inner = file.split("/")
    return inner[0] if inner[1:] else ""


def by_team(files: Iterable[File], teams: Collection[str]) -> dict[str, tuple[File, ...]]:
    rules: dict[str, tuple[File, ...]] = dict.fromkeys(("", *teams), ())
    for file in files:
        rules[folder if (folder := folder_of(file.name)) in rules else ""] += (file,)
    return rules


def files_in(rules: RuleSet) -> tuple[File, ...]:
    return tuple(file for files in rules.values() if not isinstance(files, Problem) for file in files)


def _paths(top: Path, skipped: Collection[str] = ()) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:  # skipping it could drop a `deny`
        if top.exists():
            raise InvalidFiles(Problem(Place(str(error.filename)), f"cannot be read: {error.strerror}"))

    seen: set[Path] = set()
    for folder, subfolders, names in os.walk(top, onerror=unreadable, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        left_out = skipped if Path(folder) == top else ()
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name not in left_out)
        yield from (Path(folder, n) for n in names if n.lower().endswith((".yaml", ".yml")) and not n.startswith("."))


def version_of(rules: Mapping[str, tuple[File, ...]]) -> str:
    """Returns a hash of the rule files, which is the same on every machine."""
    digest = hashlib.sha256()
    for team, files in sorted(rules.items()):
        for file in files:
            digest.update(team.encode() + hashlib.sha256(file.content).digest())
    return digest.hexdigest()[:12]


class StoredRules(NamedTuple):
    number: int = 0  # in the rule store
    files: tuple[File, ...] = ()
    teams: tuple[str, ...] = ()  # that there were at the time, where that is known


def packed_files(files: Iterable[File]) -> dict[str, str]:
    """Converts files to JSON, byte for byte."""
    return {file.name: file.content.decode(errors="surrogateescape") for file in files}


def unpacked_files(packed: Mapping[str, str]) -> tuple[File, ...]:
    return tuple(File(name, text.encode(errors="surrogateescape")) for name, text in packed.items())
