"""Commands for a rule's author. They need no secrets, and send nothing."""

import json
import ssl
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from pillion.cli.options import agent_option, chosen_agent, config_option
from pillion.cli.output import printable
from pillion.connectors import mounting
from pillion.connectors.hub import Hub
from pillion.core.caller import EndUser
from pillion.policy import lint
from pillion.policy.load import load
from pillion.policy.rule_tests import instant
from pillion.runtime.dry_run import Simulation
from pillion.runtime.loading import flows_of, tested


@click.command()
@config_option
def check(path: Path) -> None:
    """Validate the config and the rules, and run the rules' tests."""
    flows_of(policy := tested(load(path)))
    for warning in (
        *lint.warnings(policy),
        *mounting.warnings(policy, Hub(ssl.create_default_context, ()).prepare(policy, {}).slots),
    ):
        click.echo(f"{warning.place}: warning: {warning.message}")
    counts = (
        f"{len(policy.agents)} agent(s), {len(policy.capabilities)} capability(ies), {len(policy.tests)} test(s) passed"
    )
    click.echo(f"ok: rules {policy.version}, {counts}")
    if policy.tests:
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
    caller = chosen_agent(policy, agent)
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
