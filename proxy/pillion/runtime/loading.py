"""Loads the rule files: parses them, runs their tests and reads their secrets."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pillion.pipeline import RunFlow
from pillion.policy import lint
from pillion.policy.config import NEED_A_RESTART, Config
from pillion.policy.files import File, StillOpen, read_file, read_rule_files
from pillion.policy.load import ConfigFile, build_policy
from pillion.policy.policy import Policy
from pillion.policy.problems import InvalidFiles, Problem
from pillion.policy.rules import Operator
from pillion.policy.secrets import MissingSecret, Secret, Secrets
from pillion.runtime.dry_run import failed_tests


class Snapshot(NamedTuple):
    """The bytes that a policy is made from. Two are equal unless something was edited."""

    config: File
    rules: tuple[File, ...]
    ceiling: File | None


class Loaded(NamedTuple):
    policy: Policy
    secrets: Secrets
    restart_needed: tuple[str, ...]
    warnings: list[Problem]
    flows: Mapping[str, RunFlow]


class Files:
    def __init__(self, path: Path) -> None:
        self._config_file = ConfigFile(path)
        self._parsed: File | None = None
        self.path = path

    @property
    def rules_folder(self) -> Path:
        return self._config_file.config.rules

    def snapshot(self) -> Snapshot:
        config = read_file(self.path, str(self.path), closed_only=True)
        if config != self._parsed:
            self._config_file, self._parsed = ConfigFile(self.path, config), config
        rules = read_rule_files(self.rules_folder, closed_only=True)
        return Snapshot(config, rules, self._config_file.read_ceiling(closed_only=True))

    def first_snapshot(self) -> Snapshot:
        """Waits a few seconds for a file that is being written as the sidecar starts."""
        for _ in range(50):
            with suppress(StillOpen):
                return self.snapshot()
            time.sleep(0.1)
        return self.snapshot()

    def load(self, snapshot: Snapshot, running: Config | None = None) -> Loaded:
        """Loads the rule files.

        This blocks. Settings that a `running` sidecar cannot change keep their running values.
        """
        config_file = ConfigFile(self.path, snapshot.config)
        written = config_file.config
        fixed = {key: getattr(running, key) for key in NEED_A_RESTART} if running else {}
        policy = tested(build_policy(config_file, snapshot.rules, written.model_copy(update=fixed), snapshot.ceiling))
        secrets, warnings = _required_secrets(policy)
        warnings += lint.monitoring(policy)
        changed = tuple(key for key in fixed if fixed[key] != getattr(written, key))
        return Loaded(policy, secrets, changed, warnings, flows_of(policy))


def flows_of(policy: Policy) -> Mapping[str, RunFlow]:
    if not policy.flows:  # and then their package is never imported
        return {}
    from pillion.flows.assembly import assemble

    return assemble(policy)


def tested(policy: Policy) -> Policy:
    if problems := list(failed_tests(policy)):
        raise InvalidFiles(*problems)
    return policy


def current_secrets(policy: Policy) -> Secrets:
    """Reads the secrets that the policy names.

    A secret that has gone is left out: its token stops working, and its header's calls are refused.
    """
    secrets: dict[Secret, str] = {}
    for secret in {secret for _, secret in policy.secrets()}:
        with suppress(MissingSecret):
            secrets[secret] = secret.read()
    return secrets


def _required_secrets(policy: Policy) -> tuple[Secrets, list[Problem]]:
    secrets: dict[Secret, str] = {}
    errors: list[Problem] = []
    warnings: list[Problem] = []
    for entry, secret in policy.secrets():
        try:
            secrets[secret] = secrets.get(secret) or secret.read()
        except MissingSecret as missing:
            # Without an operator writes only wait, which is no reason to stop every read.
            (warnings if isinstance(entry, Operator) else errors).append(
                Problem(entry.place, f"{entry.name}: {missing}")
            )
    if errors:
        raise InvalidFiles(*errors)
    return secrets, warnings
