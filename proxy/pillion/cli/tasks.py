import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from pillion.cli.admin_client import ask
from pillion.cli.options import config_option, json_option
from pillion.cli.output import call_line, print_fields, print_rows, printable
from pillion.tasks.task import State

_COLUMNS = ("task_id", "state", "reason", "agent", "capability", "created", "method", "url")

_id_argument = click.argument("task_id", metavar="ID")
_note_option = click.option("--note", default="", help="Kept in audit.")


@click.group()
def tasks() -> None:
    """Decide on held and unknown writes. The operator's token is in PILLION_TOKEN."""


@tasks.command("list")
@click.option("--state", type=click.Choice([*map(str, State), "all"]), help="[default: pending and unknown]")
@json_option
@config_option
def listed(state: str | None, as_json: bool, path: Path) -> None:
    """List the writes that wait for an operator."""
    states = [""] if state == "all" else [state] if state else [State.PENDING, State.UNKNOWN]
    print_rows((task for each in states for task in _all_tasks(path, each)), _COLUMNS, as_json=as_json)


def _all_tasks(path: Path, state: str) -> Iterator[dict[str, Any]]:
    after: str | None = ""
    while after is not None:
        page = ask(path, "GET", "/tasks", params={"state": state, "limit": 1000, "after": after})
        yield from page["tasks"]
        after = page["next"]


@tasks.command()
@_id_argument
@json_option
@config_option
def show(task_id: str, as_json: bool, path: Path) -> None:
    """Show a task: why it is held, its context, and the request that approval would send."""
    task = ask(path, "GET", f"/tasks/{quote(task_id, safe='')}")
    if as_json:
        click.echo(json.dumps(task))
        return
    request, _ = task.pop("request", {}), task.pop("key_arguments")
    request.pop("arguments", None)
    headers = [f"{name}: {value}" for name, value in request.pop("headers", ())]
    lines = {
        "facts": [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in task.get("facts", {}).items()],
        "untrusted": [f"{each['value']} ({_origin(each['first_seen'])})" for each in task.get("untrusted", ())],
        "earlier_calls": list(map(call_line, task.get("earlier_calls", ()))),
    }
    print_fields(task | lines | request | {"header": headers})


def _origin(source: dict[str, str] | None) -> str:
    if not source:
        return "not found in any untrusted result"
    return f"first seen in the result of {source['capability']} at {source['time']}, call {source['call_id']}"


@tasks.command()
@_id_argument
@_note_option
@config_option
def approve(task_id: str, note: str, path: Path) -> None:
    """Have a held write checked again, and sent once."""
    _decide(path, task_id, "approve", {"note": note})


@tasks.command()
@_id_argument
@click.option("--note", default="", help="The reason, which the agent is told.")
@click.option("--private-note", default="", help="Kept in audit only.")
@config_option
def reject(task_id: str, note: str, private_note: str, path: Path) -> None:
    """Refuse a held write."""
    _decide(path, task_id, "reject", {"note": note, "private_note": private_note})


@tasks.command()
@_id_argument
@click.option("--as", "outcome", type=click.Choice(["succeeded", "failed"]), required=True)
@_note_option
@config_option
def resolve(task_id: str, outcome: str, note: str, path: Path) -> None:
    """Say what became of a write whose outcome is unknown."""
    _decide(path, task_id, "resolve", {"as": outcome, "note": note})


def _decide(path: Path, task_id: str, action: str, body: dict[str, Any]) -> None:
    task = ask(path, "POST", f"/tasks/{quote(task_id, safe='')}/{action}", json=body)
    missing = task["approvals_missing"] and f"needs {task['approvals_missing']} more approval(s)"
    said = task["reason"], task["status"], task["note"], task["error"] and task["error"]["detail"], missing
    details = ", ".join(map(printable, filter(None, said)))
    click.echo(f"{task['task_id']}: {task['state']}" + (f" ({details})" if details else ""))
