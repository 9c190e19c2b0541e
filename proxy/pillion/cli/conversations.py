"""Commands for looking at conversations and ending them."""

import json
from pathlib import Path
from urllib.parse import quote

import click

from pillion.cli.admin_client import ask
from pillion.cli.options import config_option, json_option
from pillion.cli.output import call_line, print_fields, print_rows

_COLUMNS = ("id", "agent", "conversation", "user", "labels", "active")

_id_argument = click.argument("conversation", metavar="ID")


@click.group()
def conversations() -> None:
    """Look at conversations, and end them. The operator's token is in PILLION_TOKEN."""


@conversations.command("list")
@click.option("--agent", metavar="NAME")
@click.option("--conversation", metavar="ID", help="The id that the agent gave it.")
@click.option("--user", metavar="ID")
@click.option("--limit", type=click.IntRange(1, 10_000), default=100, show_default=True)
@json_option
@config_option
def listed(as_json: bool, path: Path, **filters: str | None) -> None:
    """List the conversations that have state, the most recently active first."""
    found = ask(path, "GET", "/conversations", params=filters)["conversations"]
    rows = found if as_json else (each | {"labels": ",".join(each["labels"]) or None} for each in found)
    print_rows(rows, _COLUMNS, as_json=as_json)


@conversations.command()
@_id_argument
@json_option
@config_option
def show(conversation: str, as_json: bool, path: Path) -> None:
    """Show a conversation's labels, the user's words and its last calls. ID is Pillion's id or the agent's."""
    found = ask(path, "GET", f"/conversations/{quote(conversation, safe='')}")
    if as_json:
        click.echo(json.dumps(found))
        return
    labels = [f"{label}, from {source}" for label, source in found.pop("labelled_by").items()]
    print_fields(found | {"labels": labels, "calls": list(map(call_line, found["calls"]))})


@conversations.command()
@_id_argument
@click.option("--note", default="", help="Kept in audit.")
@config_option
def end(conversation: str, note: str, path: Path) -> None:
    """End a conversation, so that the next call with its id starts a clean one."""
    ended = ask(path, "POST", f"/conversations/{quote(conversation, safe='')}/end", json={"note": note})
    click.echo(f"{ended['id']}: ended")
