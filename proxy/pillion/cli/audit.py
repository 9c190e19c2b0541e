"""Reads the audit store itself, whether or not a sidecar is running."""

import asyncio
import json
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import click
from pydantic import TypeAdapter

from pillion.audit import verify as chain
from pillion.audit.chain import Checkpoint, public_key_path, read_public_key
from pillion.audit.ids import stored_forms
from pillion.audit.record import FILE_NAME, Event
from pillion.audit.search import Search, last_moment, local, moment, newest
from pillion.cli.options import config_option, json_option
from pillion.cli.output import print_rows, printable
from pillion.policy.load import ConfigFile
from pillion.runtime.rotation import data_secrets
from pillion.storage.keys import DataKey

_COLUMNS = ("seq", "time", "agent", "capability", "decision", "code", "status", "method", "url")
_OTHER_EVENTS = ("seq", "time", "event", "operator", "agent", "capability", "decision", "task_id", "notes")
_shared_option = click.option("--shared", is_flag=True, help="The whole fleet's, in shared.postgres.")
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group()
def audit() -> None:
    """Search and verify the audit log."""


@audit.command()
@click.option("--agent", metavar="NAME")
@click.option("--conversation", metavar="ID")
@click.option("--user", metavar="ID", help="The end user.")
@click.option("--capability", metavar="NAME")
@click.option("--decision", type=click.Choice(["allow", "refuse", "would_refuse"]))
@click.option("--code", metavar="CODE", help="A refusal's code.")
@click.option("--call-id", metavar="ID")
@click.option("--instance", metavar="NAME")
@click.option("--task-id", metavar="ID")
@click.option("--trace", metavar="ID", help="A call's id: shows the steps of its flow, or its facts.")
@click.option("--event", type=click.Choice([*map(str, Event), "all"]), default="call", show_default=True)
@click.option("--since", type=moment, metavar="TIME", help="2026-12-01T09:30Z, or 15m for that long ago.")
@click.option("--until", type=last_moment, metavar="TIME", help="A date includes that day.")
@click.option("--find", "q", metavar="WORDS", help="In the URL, the masked request, or any name or id.")
@click.option("--limit", type=click.IntRange(1, 2**62), default=100, metavar="N", help="The newest N.  [default: 100]")
@_shared_option
@json_option
@config_option
def search(limit: int, shared: bool, as_json: bool, path: Path, **conditions: Any) -> None:
    """List records, oldest first."""
    for name in "conversation", "user":
        conditions[name] = (
            stored_forms(conditions[name], lambda: DataKey(data_secrets(ConfigFile(path).config))) or None
        )

    async def found() -> list[dict[str, Any]]:
        if not shared:
            return await newest(local(_data(path) / FILE_NAME), Search(**conditions), limit + 1)
        async with _fleet(path) as database:
            return await newest(database.search, Search(**conditions), limit + 1)

    records = asyncio.run(found())
    for record in records if not as_json else ():
        if would := record["notes"].get("would_refuse"):
            record["decision"], record["code"] = "monitor", would
        elif record["notes"].get("replayed") and not record["code"]:  # or one write would read as two
            record["code"] = "(replayed)"
    columns = _COLUMNS if conditions["event"] == Event.CALL else _OTHER_EVENTS
    ids = tuple(name for name in ("conversation", "user") if any(record[name] for record in records))
    print_rows(records[-limit:], ("instance",) * shared + columns[:3] + ids + columns[3:], as_json=as_json)
    if len(records) > limit:
        click.echo(f"These are the newest {limit}; --limit shows more.", err=True)


@audit.command()
@click.option("--public-key", type=_FILE, help="A copy of the key, kept where the sidecar cannot write.")
@click.option("--checkpoint", type=_FILE, help="Checkpoints kept elsewhere, one JSON object a line.")
@_shared_option
@click.option("--since", type=moment, metavar="TIME", help="With --shared: leave out what is older.")
@config_option
def verify(public_key: Path | None, checkpoint: Path | None, shared: bool, since: str | None, path: Path) -> None:
    """Exit 0 if the chain is whole; else name the first bad record."""
    if shared:
        raise click.exceptions.Exit(asyncio.run(_verify_fleet(path, since)))
    data = _data(path)
    if not (data / FILE_NAME).exists():
        raise click.ClickException(f"{data / FILE_NAME} does not exist")
    key = read_public_key(public_key or public_key_path(data))
    try:
        whole = chain.verify(data / FILE_NAME, key, _checkpoints(checkpoint) if checkpoint else ())
    except chain.BrokenChain as broken:
        click.echo(f"BROKEN: {broken}")
        raise click.exceptions.Exit(1) from None
    dropped = f"; retention dropped the {whole.dropped} before them" if whole.dropped else ""
    click.echo(f"ok: {whole.last - whole.dropped} records are whole, and signed through record {whole.signed}{dropped}")


@audit.command("checkpoint")
@config_option
def print_checkpoint(path: Path) -> None:
    """Print the newest signed checkpoint, to keep elsewhere."""
    if not (last := chain.newest_checkpoint(_data(path) / FILE_NAME)):
        raise click.ClickException("there is no checkpoint yet; one is signed within a second of a call")
    click.echo(json.dumps(last._asdict()))


@audit.command("key")
@config_option
def print_key(path: Path) -> None:
    """Print the public key that checkpoints are verified with."""
    click.echo(public_key_path(_data(path)).read_text(), nl=False)


async def _verify_fleet(path: Path, since: str | None) -> int:
    async with _fleet(path) as database:
        from pillion.fleet.records import verify_all

        results = [each async for each in verify_all(database, since)]
    for name, result in results:
        is_whole = isinstance(result, chain.Verified)
        said = f"{result.last - result.dropped} records are whole" if isinstance(result, chain.Verified) else result
        click.echo(f"{'ok' if is_whole else 'BROKEN'}: {printable(name)}: {said}")
    return int(any(isinstance(result, chain.BrokenChain) for _, result in results))


def _fleet(path: Path) -> AbstractAsyncContextManager[Any]:
    from pillion.runtime.stores import fleet_database

    return fleet_database(ConfigFile(path).config)


def _data(path: Path) -> Path:
    return ConfigFile(path).config.data


def _checkpoints(path: Path) -> list[Checkpoint]:
    try:
        entries = [json.loads(line) for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
        return [
            TypeAdapter(Checkpoint).validate_python([e[name] for name in Checkpoint._fields]) for e in entries or [{}]
        ]
    except (ValueError, LookupError, TypeError):
        raise click.ClickException(f"{path} must hold lines as `pillion audit checkpoint` prints them") from None
