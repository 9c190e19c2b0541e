from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from pillion.cli.admin_client import ask
from pillion.cli.options import config_option, json_option
from pillion.cli.output import print_rows
from pillion.policy.alerts import Level

_note_option = click.option("--note", default="", help="Kept in audit.")


@click.group()
def agents() -> None:
    """See, degrade and restore agents. The operator's token is in PILLION_TOKEN."""


@agents.command("list")
@json_option
@config_option
def listed(as_json: bool, path: Path) -> None:
    """List the agents, with their mode and standing."""
    rows = ask(path, "GET", "/agents")["agents"]
    shown = rows if as_json else [row | {"roles": ",".join(row["roles"]), "standing": _standing(row)} for row in rows]
    print_rows(shown, ("name", "roles", "mode", "standing"), as_json=as_json)


@agents.command()
@click.argument("name")
@click.option("--to", type=click.Choice([*map(str, Level)]), required=True)
@click.option("--for", "lasts", default="1h", show_default=True, metavar="DURATION")
@click.option("--qps", default=1.0, show_default=True, help="Of a throttle.")
@_note_option
@config_option
def degrade(name: str, to: str, lasts: str, qps: float, note: str, path: Path) -> None:
    """Throttle an agent, let it only read, or block it, at once."""
    body = {"to": to, "for": lasts, "qps": qps, "note": note}
    click.echo(f"{name}: {_standing(ask(path, 'POST', f'/agents/{_segment(name)}/degrade', json=body))}")


@agents.command()
@click.argument("name")
@_note_option
@config_option
def restore(name: str, note: str, path: Path) -> None:
    """End an agent's degradation."""
    click.echo(f"{name}: {_standing(ask(path, 'POST', f'/agents/{_segment(name)}/restore', json={'note': note}))}")


def _segment(name: str) -> str:
    return quote(name, safe="")


def _standing(agent: dict[str, Any]) -> str:
    return "{to} until {until}, by {by}".format(**agent["degraded"]) if agent["degraded"] else "normal"
