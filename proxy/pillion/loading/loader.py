"""Loads the rules: builds their policy, runs their tests, and reads their secrets."""

import dataclasses
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pillion.checking.dry_run import failed_tests
from pillion.connectors import mounting
from pillion.connectors.egress import Egress
from pillion.connectors.hub import Hub, Prepared
from pillion.loading.sources import Snapshot, Sources
from pillion.loading.teams import Part, choose
from pillion.pipeline import RunFlow
from pillion.policy import lint
from pillion.policy.config import NEED_A_RESTART
from pillion.policy.files import File, StoredRules, by_team, files_in, folder_of, version_of
from pillion.policy.load import ConfigFile, Frame, build_policy
from pillion.policy.policy import Policy
from pillion.policy.problems import InvalidFiles, Place, Problem, suggestion
from pillion.policy.rules import Operator, TokenHolder
from pillion.policy.secrets import MissingSecret, Secret, Secrets


class Loaded(NamedTuple):
    policy: Policy
    secrets: Secrets
    flows: Mapping[str, Mapping[str, RunFlow]]  # by team
    warnings: list[Problem]
    errors: Mapping[str, InvalidFiles]  # why a team's rules, or under "" the central ones, are not its newest

    def or_raise(self, team: str | None = None) -> Policy:
        """Returns the policy, provided that it has the newest rules of a team, or by default of all."""
        if problems := [each for of, error in self.errors.items() if team in (None, of) for each in error.problems]:
            raise InvalidFiles(*problems)
        return self.policy


class Checks:
    """What rules must pass beyond being well formed. Without `reads_secrets`, they pass on a machine that has none."""

    def __init__(self, hub: Hub | None = None, *, reads_secrets: bool = False) -> None:
        self._hub, self._reads_secrets = hub or Hub(ssl.create_default_context, ()), reads_secrets
        self.prepared = Prepared({}, Egress(), {})

    def __call__(self, policy: Policy) -> Part:
        tested(policy)
        secrets, warnings = _required_secrets(policy) if self._reads_secrets else ({}, [])
        if not policy.team:
            self.prepared = self._hub.prepare(policy, secrets)
        if problems := list(mounting.unservable(policy, self.prepared.slots)):
            raise InvalidFiles(*problems)
        return Part(policy, secrets, [*warnings, *lint.monitoring(policy)], flows_of(policy))


def load_snapshot(
    sources: Sources, snapshot: Snapshot, check: Callable[[Policy], Part] = Part, running: Policy | None = None
) -> Loaded:
    """Loads the rules. Raises if there are no central rules that may be put in force.

    This blocks. Settings that a `running` sidecar cannot change keep their running values.
    """
    config_file = ConfigFile(sources.path, snapshot.config)
    fixed = {key: getattr(running.config, key) for key in NEED_A_RESTART} if running else {}
    frame = Frame(config_file, snapshot.ceiling, config_file.config.model_copy(update=fixed))
    kept = _as_stored(running) if running else sources.last_good.read()
    last_good, errors = by_team(kept.files, frame.teams), dict[str, InvalidFiles]()
    fallbacks = [last_good[""]] * bool(sources.stored or (running and frame.teams))
    fallbacks += [()] * bool(sources.stored and not running)

    def build_central(files: tuple[File, ...] | Problem) -> Part:
        assert not isinstance(files, Problem)
        if orphan := next((each for each in files if folder_of(each.name) in kept.teams), None):
            why = "the ceiling no longer has the team that owns this folder; delete or rename the folder"
            raise InvalidFiles(Problem(Place(orphan.name), why))
        return check(build_policy(frame, files))

    for files in snapshot.rules[""], *fallbacks:
        try:
            central = build_central(files)
            break
        except InvalidFiles as invalid:
            errors.setdefault("", invalid)
    else:
        raise errors[""]
    teams, refused = choose(
        snapshot.rules, last_good, central, lambda team, files: check(build_policy(frame, files, team, central.policy))
    )
    loaded = _joined(central, teams, errors | refused)
    agents, default = loaded.policy.all_agents, frame.config.default_agent
    if default and default not in agents and not (teams or sources.stored):
        message = f'default_agent is "{default}", which no rule file defines{suggestion(default, agents)}'
        raise InvalidFiles(Problem(config_file.source.place("default_agent"), message))
    return loaded


def load(path: Path, *, skip_empty: bool = False) -> Policy:
    """Returns the rules that a sidecar would put in force, without running their tests."""
    snapshot = (sources := Sources(path)).snapshot()
    if skip_empty:
        files = (each for each in files_in(snapshot.rules) if each.content)
        snapshot = snapshot._replace(rules=by_team(files, snapshot.rules))
    return load_snapshot(sources, snapshot).policy


def _as_stored(policy: Policy) -> StoredRules:
    return StoredRules(0, tuple(file for each in policy.with_teams for file in each.files), tuple(policy.teams))


def _joined(central: Part, teams: Mapping[str, Part], errors: Mapping[str, InvalidFiles]) -> Loaded:
    parts = {"": central, **teams}
    version = version_of({team: part.policy.files for team, part in parts.items()})
    policies = {team: dataclasses.replace(part.policy, version=version) for team, part in teams.items()}
    return Loaded(
        dataclasses.replace(central.policy, version=version, teams=policies) if teams else central.policy,
        {secret: value for part in parts.values() for secret, value in part.secrets.items()},
        {team: part.flows for team, part in parts.items()},
        [each for part in parts.values() for each in part.warnings],
        errors,
    )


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
    for entry, secret in policy.own_secrets():
        try:
            secrets[secret] = secrets.get(secret) or secret.read()
        except MissingSecret as missing:
            # Without an operator writes only wait, which is no reason to stop every read.
            (warnings if isinstance(entry, Operator) else errors).append(
                Problem(entry.place, f"{entry.name}: {missing}")
            )
    holders: dict[str, TokenHolder] = {}
    for holder in *policy.agents.values(), *policy.operators.values():
        if (digest := holder.digest_in(secrets)) and (first := holders.setdefault(digest, holder)) is not holder:
            errors.append(Problem(holder.place, f"{holder.name} has the same token as {first.name}; give each its own"))
    if errors:
        raise InvalidFiles(*errors)
    return secrets, warnings
