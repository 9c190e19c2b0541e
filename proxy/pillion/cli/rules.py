"""Commands for a rule's author. They need no secrets, and send nothing."""

import ssl
from pathlib import Path

import click

from pillion.cli.options import agent_option, chosen_agent, config_option
from pillion.cli.output import printable
from pillion.connectors import mounting
from pillion.connectors.hub import Hub
from pillion.policy import lint
from pillion.policy.load import load
from pillion.runtime.dry_run import dry_run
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


@click.command()
@agent_option
@click.argument("method")
@click.argument("url")
@click.argument("name", required=False)
@click.option("-d", "--data", metavar="BODY", help="The request's body: JSON, a form or text.")
@click.option("-H", "--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="May be given several times.")
@config_option
def explain(
    agent: str | None, method: str, url: str, name: str | None, data: str | None, headers: tuple[str, ...], path: Path
) -> None:
    """Show each guard's verdict on a call, and the rule behind it.

    Besides METHOD URL, it takes `tool URL NAME` for an MCP tool, and `invoke CAPABILITY`.
    """
    policy = load(path)
    given = {name.strip(): value.strip() for name, _, value in (header.partition(":") for header in headers)}
    caller = chosen_agent(policy, agent)
    run = dry_run(policy, caller, [method, url, *filter(None, [name])], data, given)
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
    for step, said in lines:
        click.echo(f"{step:<13} {printable(said)}")
    if refusal and not run.steps[1:]:
        raise click.exceptions.Exit(1)
