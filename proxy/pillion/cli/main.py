"""Finds the command, and turns a user's mistake into a message and exit status 1."""

import importlib
import os
import sys

import click

from pillion.policy.problems import InvalidFiles
from pillion.storage.files import StoreError

# A command's module is imported when it is asked for, so that the sidecar carries none of the others.
_MODULES = {
    "run": "run",
    "demo": "demo",
    "init": "init",
    "env": "launch",
    "exec": "launch",
    "check": "rules",
    "explain": "rules",
    "rules": "rule_store",
    "learn": "learn",
    "replay": "learn",
    "schema": "schema",
    "packs": "packs",
    "pin": "pin",
    "import": "importing",
    "ingest": "ingest",
    "mask": "mask",
    "audit": "audit",
    "tasks": "tasks",
    "conversations": "conversations",
    "agents": "agents",
    "ca": "ca",
    "lockdown": "lockdown",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"pillion.cli.{_MODULES[cmd_name]}")
        return next(item for item in vars(module).values() if isinstance(item, click.Command) and item.name == cmd_name)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="pillion")
def pillion() -> None:
    """A sidecar proxy that guards every call an AI agent makes."""


def main() -> None:
    try:
        sys.exit(pillion(prog_name="pillion", standalone_mode=False))
    except click.ClickException as error:
        error.show()
    except InvalidFiles as error:
        click.echo(error, err=True)
    except StoreError as error:
        click.echo(f"Error: {error}", err=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        click.echo(f"Error: {error.filename + ': ' if error.filename else ''}{error.strerror}", err=True)
    except click.Abort:
        sys.exit(130)
    sys.exit(1)
