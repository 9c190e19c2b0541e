"""Commands for a rule's author. They need no secrets, and send nothing."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from pillion.checking.dry_run import Simulation
from pillion.cli.options import agent_option, chosen_agent, config_option, of_team, team_option
from pillion.cli.output import printable
from pillion.connectors import mounting
from pillion.core.caller import EndUser
from pillion.loading.loader import Checks, load, load_snapshot
from pillion.loading.sources import Sources
from pillion.policy import lint
from pillion.policy.rule_tests import instant


@click.command()
@team_option
@config_option
def check(team: str, path: Path) -> None:
    """Validate the config and the rules, and run the rules' tests."""
    sources, checks = Sources(path), Checks()
    has_a_folder = sources.rules_folder.exists() or not sources.stored
    snapshot = sources.snapshot(sources.rules_folder if has_a_folder else None)
    policy = load_snapshot(sources, snapshot, checks).or_raise(team or None)
    parts = of_team(policy, team).with_teams
    warnings = [each for part in parts for each in lint.warnings(part)]
    for warning in *warnings, *mounting.warnings(parts[0], checks.prepared.slots):
        click.echo(f"{warning.place}: warning: {warning.message}")
    agents, capabilities, tests = (
        sum(len(getattr(p, key)) for p in parts) for key in ("agents", "capabilities", "tests")
    )
    click.echo(f"ok: rules {policy.version}, {agents} agent(s), {capabilities} capability(ies), {tests} test(s) passed")
    if tests:
        click.echo("The tests skip what needs a running sidecar: limits, budgets, reflection and the retry guard.")


def _fact(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        raise ValueError("""write it as a name and JSON, like booking='{"insured": true}'""") from None


@click.command()
@agent_option
@click.argument("method")
@click.argument("url")
@click.argument("name", required=False)
@click.option("-d", "--data", metavar="BODY", help="The request's body: JSON, a form or text.")
@click.option("-H", "--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="May be given several times.")
@click.option("--user", metavar="ID", help="The end user.")
@click.option("--label", "labels", multiple=True, metavar="NAME", help="A label that the conversation has.")
@click.option("--said", multiple=True, metavar="TEXT", help="Something that the user has said.")
@click.option("--fact", "facts", multiple=True, type=_fact, metavar="NAME=JSON", help="The value of a fact.")
@click.option("--now", type=instant, metavar="TIME", help="The time, like 2026-12-01T09:30Z.")
@config_option
def explain(
    agent: str | None,
    method: str,
    url: str,
    name: str | None,
    data: str | None,
    headers: tuple[str, ...],
    user: str | None,
    labels: tuple[str, ...],
    said: tuple[str, ...],
    facts: tuple[tuple[str, Any], ...],
    now: datetime | None,
    path: Path,
) -> None:
    """Show each guard's verdict on a call, and the rule behind it.

    Besides METHOD URL, it takes `tool URL NAME` for an MCP tool, and `invoke CAPABILITY`.
    """
    policy = load(path)
    given = {name.strip(): value.strip() for name, _, value in (header.partition(":") for header in headers)}
    policy = policy.for_agent((caller := chosen_agent(policy, agent)).name)
    simulation = Simulation(policy, caller, EndUser(user, {}) if user else None, facts=dict(facts))
    simulation.now = now.timestamp() if now else simulation.now
    simulation.assume(labels, said)
    run = simulation.judge([method, url, *filter(None, [name])], data, given)
    lines = list(run.steps)
    if run.rule:
        lines.append(("rule", f"{run.capability or 'deny'}, at {run.rule}"))
    if sent := run.outgoing:
        body = sent.body.decode(errors="replace") if isinstance(sent.body, bytes) else ""
        lines.append(("would send", f"{sent.target.method} {sent.target} {body}".rstrip()))
    refusal = run.refusal
    if refusal and any(each is caller or each.name == run.capability for each in policy.monitored):
        lines.append(("monitor", "monitor mode is on, so a running sidecar may only note this verdict"))
    lines.append(("verdict", f"{refusal.code} ({refusal.status}): {refusal.detail}" if refusal else "allow"))
    for step, outcome in lines:
        click.echo(f"{step:<13} {printable(outcome)}")
    if refusal and not run.steps[1:]:
        raise click.exceptions.Exit(1)
