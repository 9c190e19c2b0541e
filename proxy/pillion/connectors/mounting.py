"""Makes a policy's connectors, and holds its rules against what those offer."""

import ssl
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec

from pillion.connectors.connector import Offer
from pillion.connectors.forwarder import Forwarder
from pillion.connectors.kinds import ConnectorContext, make_connector, missing_extra
from pillion.connectors.mcp.confinement import Confinement
from pillion.connectors.slot import ConnectorSlot
from pillion.policy.connectors import McpConfig
from pillion.policy.policy import Policy
from pillion.policy.problems import InvalidFiles, Problem, suggestion
from pillion.policy.secrets import Secrets
from pillion.policy.served import ServedCapability

_FEWEST_LETTERS = 8


def make_slots(
    policy: Policy,
    secrets: Secrets,
    earlier: Mapping[str, ConnectorSlot],
    forwarder: Forwarder,
    trust: Callable[[], ssl.SSLContext],
) -> dict[str, ConnectorSlot]:
    slots, problems = {}, []
    for name, config in policy.config.connectors.items():
        its_secrets = {secret: secrets.get(secret, "") for secret in config.secrets()}
        confinement = Confinement.of(policy, secrets) if isinstance(config, McpConfig) and config.command else None
        kept = earlier.get(name)
        if kept and (kept.config, kept.secrets, kept.confinement) == (config, its_secrets, confinement):
            slots[name] = kept
            continue
        try:
            connector = make_connector(
                config, ConnectorContext(name, its_secrets, forwarder, trust, earlier, confinement)
            )
            slots[name] = ConnectorSlot(name, config, its_secrets, connector)
            slots[name].confinement = confinement
        except ValueError as error:
            problems.append(Problem(policy.connector_places[name], f"connectors.{name} {error}"))
    if problems:
        raise InvalidFiles(*problems)
    return slots


def unservable(policy: Policy, slots: Mapping[str, ConnectorSlot]) -> Iterator[Problem]:
    """Lists the rules that name a tool that does not exist, or need an extra that is not installed."""
    for signed in (each for each in policy.proxied if each.aws and not find_spec("botocore")):
        yield Problem(signed.place, f"{signed.name} {missing_extra(ImportError(name='botocore'), 'aws')}")
    for rule in policy.served:
        for name in rule.connector.weights:
            if (known := slots[name].connector.known_offers) is not None and rule.tool_name not in known:
                yield Problem(rule.place, f'{name} has no tool "{rule.tool_name}"{suggestion(rule.tool_name, known)}')


def warnings(policy: Policy, slots: Mapping[str, ConnectorSlot]) -> Iterator[Problem]:
    for name, slot in slots.items():
        if fault := slot.connector.find_fault():
            yield Problem(policy.connector_places[name], f"connectors.{name}: {fault}")
    for each in policy.with_teams:
        yield from poor_descriptions(each, slots)


def poor_descriptions(policy: Policy, slots: Mapping[str, ConnectorSlot]) -> Iterator[Problem]:
    """Lists tools and arguments that lack a useful description.

    A model chooses a tool, and fills it in, by these alone.
    """
    for rule in (each for each in policy.capabilities.values() if each.is_invoked):
        offer = Offer(rule.name)
        if isinstance(rule, ServedCapability):
            connector = slots[rule.connector.first].connector
            if connector.describes_itself and connector.known_offers is None:
                continue  # only its server knows
            offer = connector.offer_for(rule, connector.known_offers or {}) or offer
        if not _is_useful(rule.description or offer.description, rule.name):
            yield Problem(rule.place, f"{rule.name} has no useful description; say what it does, and when to use it")
        theirs, ours = offer.parameters.get("properties", {}), rule.params.properties if rule.params else {}
        for name in {**theirs, **ours}:
            texts = (
                schema.get("description", "")
                for schema in (ours.get(name), theirs.get(name))
                if isinstance(schema, dict)
            )
            if not any(_is_useful(text, name) for text in texts):
                yield Problem(rule.place, f'{rule.name} has no useful description of its parameter "{name}"')


def _is_useful(description: str, name: str) -> bool:
    said, named = ("".join(filter(str.isalnum, text)).casefold() for text in (description, name))
    return len(said.encode()) >= _FEWEST_LETTERS and said != named
