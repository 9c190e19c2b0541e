"""Reads the files that make a policy into memory, so that what is compared for change is what gets loaded."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pillion.policy import yaml_source
from pillion.policy.problems import InvalidFiles, Place, Problem


class File(NamedTuple):
    name: str  # as shown to users
    content: bytes


def read_file(path: Path, name: str) -> File:
    try:
        with path.open("rb") as file:
            return File(name, file.read(yaml_source.MAX_BYTES + 1))
    except OSError as error:
        raise InvalidFiles(Problem(Place(name), f"cannot be read: {error.strerror}")) from None


def read_rule_files(folder: Path) -> tuple[File, ...]:
    paths = [folder] if folder.is_file() else sorted(_rule_paths(folder))
    if not paths:
        what = "holds no *.yaml file" if folder.is_dir() else "does not exist"
        raise InvalidFiles(Problem(Place(str(folder)), f"the rules folder {what}; pillion init writes a starter"))
    return tuple(read_file(path, str(path.relative_to(folder.parent))) for path in paths)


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
    """The same for the same rule files, on any machine."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(hashlib.sha256(file.content).digest())
    return digest.hexdigest()[:12]
