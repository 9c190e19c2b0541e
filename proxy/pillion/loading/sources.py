"""Reads what a policy is made from: the config, the ceiling, and the rules from their folder or their store."""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pillion.loading.last_good import LastGood
from pillion.policy.files import File, RuleSet, StillOpen, by_team, read_file, read_rule_files
from pillion.policy.load import ConfigFile, Frame


class Snapshot(NamedTuple):
    """The bytes that a policy is made from. Two are equal unless something was edited."""

    config: File
    ceiling: File | None
    rules: RuleSet
    stored: int = 0  # the rules' number in the rule store


class Sources:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._config_file = ConfigFile(path)
        self.config = self._config_file.config  # as it was at start
        self.last_good = LastGood(self.config.data)
        # What the rule store last gave, if the rules are kept there.
        self.stored = self.last_good.read() if self.config.rule_store == "postgres" else None
        self._parsed: tuple[File | None, File | None] = None, None
        self._teams: tuple[str, ...] = ()

    @property
    def rules_folder(self) -> Path:
        return self._config_file.config.rules

    def snapshot(self, folder: Path | None = None, *, closed_only: bool = False) -> Snapshot:
        """Takes the rules from `folder`, if one is given, instead of from their source."""
        config = read_file(self.path, str(self.path), closed_only=closed_only)
        if config != self._parsed[0]:
            self._config_file = ConfigFile(self.path, config)
        ceiling = self._config_file.read_ceiling(closed_only=closed_only)
        if (config, ceiling) != self._parsed:
            self._teams, self._parsed = Frame(self._config_file, ceiling).teams, (config, ceiling)
        if (stored := self.stored) and not folder:
            return Snapshot(config, ceiling, by_team(stored.files, self._teams), stored.number)
        return Snapshot(
            config, ceiling, read_rule_files(folder or self.rules_folder, self._teams, closed_only=closed_only)
        )

    def first_snapshot(self) -> Snapshot:
        """Waits a few seconds for a file that is being written as the sidecar starts."""
        for _ in range(50):
            with suppress(StillOpen):
                return self.snapshot(closed_only=True)
            time.sleep(0.1)
        return self.snapshot(closed_only=True)
