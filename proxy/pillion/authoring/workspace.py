"""The rules as their source now has them, and the way to put edited ones back there."""

import asyncio
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pillion.authoring.edits import NEW_ENTRIES
from pillion.fleet.rule_store import STORED_FOLDER, Outdated, RuleStore
from pillion.loading.loader import Loaded, load_snapshot
from pillion.loading.sources import Snapshot, Sources
from pillion.loading.teams import Part
from pillion.policy.files import File, by_team, files_in
from pillion.policy.policy import Policy
from pillion.policy.problems import InvalidFiles, Problem
from pillion.storage.files import StoreError, write_atomically


@dataclass(frozen=True)
class Workspace:
    team: str
    sources: Sources
    snapshot: Snapshot
    running: Policy
    store: RuleStore | None

    @classmethod
    async def open(cls, team: str, path: Path, running: Policy, store: RuleStore | None) -> "Workspace":
        sources = await asyncio.to_thread(Sources, path)
        sources.stored = await store.newest() if store else None
        return cls(team, sources, await asyncio.to_thread(sources.snapshot), running, store)

    @property
    def files(self) -> tuple[File, ...]:
        if isinstance(files := self.snapshot.rules.get(self.team, ()), Problem):
            raise InvalidFiles(files)
        return files

    @property
    def file_for_new_entries(self) -> str:
        folder = self.sources.rules_folder
        if not self.store and folder.is_file():
            return folder.name
        return "/".join(filter(None, [STORED_FOLDER if self.store else folder.name, self.team, NEW_ENTRIES]))

    def load(self, files: tuple[File, ...], check: Callable[[Policy], Part]) -> Loaded:
        """Loads the team's files beside the others' rules in force. This blocks, and raises `InvalidFiles`."""
        in_force = by_team((file for each in self.running.with_teams for file in each.files), self.snapshot.rules)
        snapshot = self.snapshot._replace(rules=in_force | {self.team: files})
        loaded = load_snapshot(self.sources, snapshot, check, self.running)
        loaded.or_raise(self.team or None)
        return loaded

    def why_read_only(self, files: tuple[File, ...]) -> str | None:
        if self.store:
            return None
        if self.running.config.shared.postgres or self.running.config.shared.redis:
            return "each sidecar of this fleet has its own files, and the others would not get the edit"
        for file in set(files) - set(self.files):
            path = self._path_of(file)
            folder = next(each for each in path.parents if each.exists())
            if not all(map(_is_writable, (folder, *filter(Path.exists, [path])))):
                return f"{file.name} is read-only here"
        return None

    async def write(self, files: tuple[File, ...], version: str, author: str, note: str) -> None:
        """Raises `Outdated` if the source has changed since it was opened."""
        if self.store:
            everyones = sorted(files_in({**self.snapshot.rules, self.team: files}), key=lambda each: Path(each.name))
            await self.store.add(self.snapshot.stored, tuple(everyones), version, author, note)
        else:
            await asyncio.to_thread(self._write_files, files)

    def _write_files(self, files: tuple[File, ...]) -> None:
        if self.sources.snapshot().rules.get(self.team) != self.files:
            raise Outdated
        for file in set(files) - set(self.files):
            path = self._path_of(file)
            try:
                write_atomically(path, file.content, stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o644)
            except OSError as error:
                raise StoreError(f"{file.name} could not be written: {error.strerror}") from None

    def _path_of(self, file: File) -> Path:
        return (self.sources.rules_folder.parent / file.name).resolve()


def _is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK) and bool(path.stat().st_mode & 0o222)  # root could write it against its mode
