"""Chooses each team's rules: its newest if they load, else its last good ones, else none."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from pillion.pipeline import RunFlow
from pillion.policy.files import File, RuleSet
from pillion.policy.policy import Policy
from pillion.policy.problems import InvalidFiles, Place, Problem
from pillion.policy.rules import TokenHolder
from pillion.policy.schema import NamedEntry
from pillion.policy.secrets import Secrets

Claim = tuple[str, str]  # what only one team can have, such as an agent's name


@dataclass
class Part:
    """The checked rules of one team, or the central ones."""

    policy: Policy
    secrets: Secrets = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)
    flows: Mapping[str, RunFlow] = field(default_factory=dict)

    def holders(self) -> Iterator[tuple[Claim, TokenHolder]]:
        """Lists the agents' names, and the tokens and their sources."""
        policy = self.policy
        yield from ((("the name", name), agent) for name, agent in policy.agents.items())
        for holder in *policy.agents.values(), *(() if policy.team else policy.operators.values()):
            if digest := holder.digest_in(self.secrets):
                yield ("the token", digest), holder
            if holder.secret:
                yield ("a secret", holder.secret.source), holder

    def uses(self) -> Iterator[tuple[Claim, NamedEntry]]:
        yield from self.holders()
        yield from ((("a secret", secret.source), entry) for entry, secret in self.policy.own_secrets())


def choose(
    wanted: RuleSet, last_good: RuleSet, central: Part, build: Callable[[str, tuple[File, ...]], Part]
) -> tuple[dict[str, Part], dict[str, InvalidFiles]]:
    """Returns each team's rules, and why those of some are not the wanted ones."""
    teams, errors = [team for team in wanted if team], dict[str, InvalidFiles]()

    @cache
    def attempt(team: str, files: tuple[File, ...] | Problem) -> Part | InvalidFiles:
        try:
            return InvalidFiles(files) if isinstance(files, Problem) else build(team, files)
        except InvalidFiles as invalid:
            return invalid

    def first_that_loads(team: str, owners: Mapping[Claim, str]) -> Part:
        for files in wanted[team], last_good[team]:
            if isinstance(part := attempt(team, files), Part) and not (taken := list(_taken(part, owners))):
                return part
            errors.setdefault(team, InvalidFiles(*taken) if isinstance(part, Part) else part)
        return build(team, ())

    def claims(team: str, rules: RuleSet) -> set[Claim]:
        return {claim for claim, _ in part.uses()} if isinstance(part := attempt(team, rules[team]), Part) else set()

    parts = {team: first_that_loads(team, {}) for team in teams}
    owners = {claim: team for team in reversed(teams) for claim, _ in parts[team].holders()}
    if any(any(_taken(part, owners)) for part in parts.values()):  # then the team that had it keeps it
        for team in reversed(teams):
            kept = claims(team, last_good) & {claim for claim, _ in parts[team].uses()} & owners.keys()
            owners |= dict.fromkeys(kept, team)
    owners |= {claim: "" for claim, _ in central.holders()}
    for team in teams:
        parts[team] = first_that_loads(team, owners)
        owners |= {claim: team for claim, _ in parts[team].holders()}
    return parts, errors


def _taken(part: Part, owners: Mapping[Claim, str]) -> Iterator[Problem]:
    seen = set[Place]()
    for claim, entry in part.uses():
        if (owner := owners.get(claim, part.policy.team)) != part.policy.team and entry.place not in seen:
            seen.add(entry.place)
            whose = f"the team {owner}" if owner else "the central rules"
            yield Problem(entry.place, f"{entry.name} has {claim[0]} of an agent or operator of {whose}; use another")
