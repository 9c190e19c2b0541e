"""Merges rule files into a `Policy`, or raises with every mistake that it found."""

import dataclasses
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, TypeVar

from pillion.policy import lint
from pillion.policy.bounding import ceiling_violations
from pillion.policy.capability import Capability
from pillion.policy.ceiling import Ceiling
from pillion.policy.config import Config
from pillion.policy.files import File, read_file, version_of
from pillion.policy.flows import Flow, questions_in
from pillion.policy.policy import Policy
from pillion.policy.problems import InvalidFiles, Place, Problem
from pillion.policy.rules import Agent, RuleFile
from pillion.policy.schema import NamedEntry, validated
from pillion.policy.yaml_source import Source, read_yaml

E = TypeVar("E", bound=NamedEntry)
_BY_NAME = ("agents", "operators", "capabilities", "flows", "issuers", "alerts", "webhooks")
_LISTED = ("deny", "passthrough", "tests")


class ConfigFile:
    def __init__(self, path: Path, file: File | None = None) -> None:
        if not file and not path.exists():
            raise InvalidFiles(Problem(Place(str(path)), "no such file; name one with -c, or run pillion init"))
        self.folder = path.absolute().parent
        self.source = read_yaml(*(file or read_file(path, str(path))))
        self.config = validated(Config, self.source, self.folder)

    def read_ceiling(self, *, closed_only: bool = False) -> File | None:
        path = self.config.ceiling
        return read_file(path, path.name, closed_only=closed_only) if path else None


class Frame:
    """The config and the ceiling, within which rules are built.

    `config` stands in for the file's own, whose listeners, say, a running sidecar cannot change.
    """

    def __init__(self, config_file: ConfigFile, ceiling_file: File | None, config: Config | None = None) -> None:
        self.config_file, self.config = config_file, config or config_file.config
        self.ceiling: Ceiling | None = None
        self.operators: dict[str, NamedEntry] = {}
        self.issuers: dict[str, NamedEntry] = {}
        if ceiling_file:
            self._read_ceiling(read_yaml(*ceiling_file))

    @property
    def teams(self) -> tuple[str, ...]:
        return tuple(self.ceiling.teams) if self.ceiling else ()

    def _read_ceiling(self, source: Source) -> None:
        self.ceiling = ceiling = validated(Ceiling, source, self.config_file.folder)
        problems = _merge(self.issuers, _placed(ceiling.issuers.items(), source, "issuers"), "issuers")
        problems += _merge(self.operators, _placed(ceiling.operators.items(), source, "operators"), "operators")
        for team, own in ceiling.teams.items():
            operators = _placed(own.operators.items(), source, "teams", team, "operators", team=team)
            problems += _merge(self.operators, operators, "operators")
            for key, value in own.wider_than(ceiling):
                message = f"teams.{team}.{key} cannot have {value}: a team can only narrow the ceiling"
                problems.append(Problem(source.place("teams", team, key), message))
        if problems:
            raise InvalidFiles(*problems)


def build_policy(frame: Frame, files: tuple[File, ...], team: str = "", central: Policy | None = None) -> Policy:
    """Validates the files of one team, or the central ones, and builds their policy."""
    config_file, problems = frame.config_file, list[Problem]()
    named: dict[str, dict[str, Any]] = {section: {} for section in _BY_NAME}
    named |= {"operators": dict(frame.operators), "issuers": dict(frame.issuers)}
    listed: dict[str, tuple[Any, ...]] = dict.fromkeys(_LISTED, ())
    for file in files:
        try:
            source = read_yaml(*file)
            rules = validated(RuleFile, source, config_file.folder, connectors=config_file.config.connectors)
            for flow in _placed(rules.flows.items(), source, "flows", team=team):
                named["capabilities"] |= {each.name: each for each in questions_in(flow, source)}
        except InvalidFiles as invalid:
            problems += invalid.problems
            continue
        for name in rules.operators if frame.ceiling else ():
            fix = "under a ceiling, operators are defined in the ceiling's file; move it there"
            problems.append(Problem(source.place("operators", name), f"operators.{name} cannot be here: {fix}"))
        for section in _BY_NAME:
            entries = _placed(getattr(rules, section).items(), source, section, team=team)
            problems += _merge(named[section], entries, section)
        for section in _LISTED:
            listed[section] += tuple(_placed(enumerate(getattr(rules, section)), source, section, team=team))
    problems += _add_flows(named["capabilities"], named.pop("flows"))
    if problems:
        raise InvalidFiles(*problems)

    places = {name: config_file.source.place("connectors", name) for name in ("", *config_file.config.connectors)}
    policy = Policy(version_of({team: files}), frame.config, files, frame.ceiling, places, **named, **listed, team=team)  # type: ignore[arg-type]
    if problems := [*lint.errors(policy), *ceiling_violations(policy)]:
        raise InvalidFiles(*problems)
    return _inheriting(policy, central) if central else policy


def _inheriting(policy: Policy, central: Policy) -> Policy:
    """Adds to a team's policy the central rules that hold for every agent: `deny`, and alerts that name no role."""
    own = [each.model_copy(update={"name": f"{policy.team}/{each.name}"}) for each in policy.alerts.values()]
    inherited = [
        each.model_copy(update={"notify": tuple(f"/{name}" for name in each.notify)})
        for each in central.alerts.values()
        if each.agents or not each.roles
    ]
    return dataclasses.replace(
        policy,
        deny=central.deny + policy.deny,
        alerts={each.name: each for each in (*own, *(each.model_copy(update={"roles": ()}) for each in inherited))},
        webhooks={**policy.webhooks, **{f"/{name}": each for name, each in central.webhooks.items()}},
    )


def _add_flows(capabilities: dict[str, Capability], flows: dict[str, Flow]) -> list[Problem]:
    """Adds each flow after those that it calls, since its effect follows from theirs."""
    try:
        TopologicalSorter(calls := {name: flow.uses & flows.keys() - {name} for name, flow in flows.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        return [Problem(flows[cycle[0]].place, f"flows.{cycle[0]} calls itself ({' → '.join(cycle)}); use a loop node")]
    problems = [
        Problem(flow.place, f"flows.{name} is also at {capabilities[name].place}; rename one")
        for name, flow in flows.items()
        if name in capabilities
    ]
    capabilities |= flows
    for name in TopologicalSorter(calls).static_order():
        capabilities[name] = flows[name].among(capabilities)
    return problems


def _merge(known: dict[str, Any], entries: Iterable[NamedEntry], section: str) -> list[Problem]:
    return [
        Problem(entry.place, f"{section}.{entry.name} is also at {first.place}; rename one")
        for entry in entries
        if (first := known.setdefault(entry.name, entry)) is not entry
    ]


def _placed(entries: Iterable[tuple[Any, E]], source: Source, *path: str, team: str = "") -> Iterator[E]:
    for key, entry in entries:
        own_role = {"roles": (f"agent:{key}",)} if isinstance(entry, Agent) and not (entry.roles or entry.jwt) else {}
        yield entry.model_copy(update={"name": str(key), "place": source.place(*path, key), "team": team, **own_role})
