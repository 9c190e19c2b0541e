"""Merges rule files into a `Policy`, or raises with every mistake that it found."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pillion.policy import lint
from pillion.policy.bounding import ceiling_violations
from pillion.policy.ceiling import Ceiling
from pillion.policy.config import Config
from pillion.policy.files import File, read_file, read_rule_files, version_of
from pillion.policy.policy import Policy
from pillion.policy.problems import InvalidFiles, Place, Problem, suggestion
from pillion.policy.rules import Agent, RuleFile
from pillion.policy.schema import NamedEntry, validated
from pillion.policy.yaml_source import Source, read_yaml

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


def load(path: Path, *, skip_empty: bool = False) -> Policy:
    config_file = ConfigFile(path)
    files = read_rule_files(config_file.config.rules)
    return build_policy(config_file, tuple(file for file in files if file.content or not skip_empty))


def build_policy(
    config_file: ConfigFile, files: tuple[File, ...], config: Config | None = None, ceiling_file: File | None = None
) -> Policy:
    """Validates the sources and builds the policy.

    `config` stands in for the file's own, whose listeners, say, a running sidecar cannot change.
    """
    problems: list[Problem] = []
    named: dict[str, dict[str, Any]] = {section: {} for section in _BY_NAME}
    listed: dict[str, tuple[Any, ...]] = dict.fromkeys(_LISTED, ())
    ceiling = _with_its_people(ceiling_file or config_file.read_ceiling(), config_file.folder, named)
    for file in files:
        try:
            source = read_yaml(*file)
            rules = validated(RuleFile, source, config_file.folder, connectors=config_file.config.connectors)
        except InvalidFiles as invalid:
            problems += invalid.problems
            continue
        for name in rules.operators if ceiling else ():
            fix = "under a ceiling, operators are defined in the ceiling's file; move it there"
            problems.append(Problem(source.place("operators", name), f"operators.{name} cannot be here: {fix}"))
        for section in _BY_NAME:
            for entry in _placed(getattr(rules, section).items(), source, section):
                if (first := named[section].setdefault(entry.name, entry)) is not entry:
                    problems.append(
                        Problem(entry.place, f"{section}.{entry.name} is also at {first.place}; rename one")
                    )
        for section in _LISTED:
            listed[section] += tuple(_placed(enumerate(getattr(rules, section)), source, section))
    capabilities = named["capabilities"]
    for name, flow in named.pop("flows").items():
        if name in capabilities:
            problems.append(Problem(flow.place, f"flows.{name} is also at {capabilities[name].place}; rename one"))
        capabilities[name] = flow.among(capabilities)
    if problems:
        raise InvalidFiles(*problems)

    places = {name: config_file.source.place("connectors", name) for name in ("", *config_file.config.connectors)}

    policy = Policy(version_of(files), config or config_file.config, files, ceiling, places, **named, **listed)  # type: ignore[arg-type]
    problems += [*lint.errors(policy), *ceiling_violations(policy)]
    if (default := policy.config.default_agent) and default not in policy.agents:
        message = f'default_agent is "{default}", which no rule file defines{suggestion(default, policy.agents)}'
        problems.append(Problem(config_file.source.place("default_agent"), message))
    if problems:
        raise InvalidFiles(*problems)
    return policy


def _with_its_people(file: File | None, folder: Path, named: dict[str, dict[str, Any]]) -> Ceiling | None:
    """Reads the ceiling, and adds its operators and issuers to `named`."""
    if not file:
        return None
    ceiling = validated(Ceiling, source := read_yaml(*file), folder)
    for section in "operators", "issuers":
        named[section] |= {each.name: each for each in _placed(getattr(ceiling, section).items(), source, section)}
    return ceiling


def _placed(entries: Iterator[tuple[Any, NamedEntry]], source: Source, section: str) -> Iterator[NamedEntry]:
    for key, entry in entries:
        own_role = {"roles": (f"agent:{key}",)} if isinstance(entry, Agent) and not (entry.roles or entry.jwt) else {}
        yield entry.model_copy(update={"name": str(key), "place": source.place(section, key), **own_role})
