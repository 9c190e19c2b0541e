"""Commands for the rule store. They reach the fleet's database directly, and need no running sidecar."""

import asyncio
import getpass
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import click

from pillion.audit.record import timestamp_at
from pillion.cli.options import config_option, json_option, of_team
from pillion.cli.output import print_rows
from pillion.fleet.rule_store import STORED_FOLDER, Outdated, RuleStore
from pillion.loading.loader import Checks, load_snapshot
from pillion.loading.sources import Sources
from pillion.policy.files import File, StoredRules, files_in, read_rule_files
from pillion.policy.load import ConfigFile
from pillion.runtime.stores import fleet_database
from pillion.storage.files import write_atomically

T = TypeVar("T")

_folder_argument = click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
_author_option = click.option("--author", default=getpass.getuser, help="Kept in the history.  [default: your login]")


@click.group()
def rules() -> None:
    """Push, pull and roll back the rules of a fleet that has rule_store: postgres."""


@rules.command()
@_folder_argument
@click.option("--team", default="", metavar="NAME", help="Replace only this team's rules. DIR is then its own folder.")
@click.option("--note", default="", help="Kept in the history.")
@_author_option
@config_option
def push(folder: Path, team: str, note: str, author: str, path: Path) -> None:
    """Check the rule files in DIR, and make them the fleet's rules."""
    prefix = f"{STORED_FOLDER}/{team}/" if team else f"{STORED_FOLDER}/"
    read = files_in(read_rule_files(folder.resolve()))
    pushed = tuple(File(prefix + each.name.split("/", 1)[-1], each.content) for each in read)

    def files_after(newest: StoredRules) -> tuple[File, ...]:
        kept = (each for each in newest.files if team and not each.name.startswith(prefix))
        return tuple(sorted((*kept, *pushed), key=lambda each: Path(each.name)))

    _with_the_store(path, lambda store: _add(store, path, files_after, team, author, note))


@rules.command()
@_folder_argument
@click.option("--version", metavar="VERSION", help="A number or a hash from the history.  [default: the newest]")
@config_option
def pull(folder: Path, version: str | None, path: Path) -> None:
    """Write the fleet's rule files into DIR."""
    stored = _with_the_store(path, lambda store: _named(store, version))
    targets = {folder / each.name.split("/", 1)[1]: each.content for each in stored.files}
    if any(not each.resolve().is_relative_to(folder.resolve()) for each in targets):
        raise click.ClickException(f"a stored file would be written outside {folder}")
    for target, content in targets.items():
        write_atomically(target, content, 0o644)
    click.echo(f"version {stored.number}: {len(targets)} file(s) written to {folder}")
    for extra in sorted({*folder.rglob("*.yaml"), *folder.rglob("*.yml")} - targets.keys()):
        click.echo(f"Warning: {extra} is not in this version, and a push of {folder} would add it.", err=True)


@rules.command()
@json_option
@config_option
def history(as_json: bool, path: Path) -> None:
    """List the versions, newest first, with the sidecars that run each."""

    async def rows(store: RuleStore) -> list[dict[str, object]]:
        sidecars = await store.sidecars()
        return [
            {"version": each.number, "hash": each.version, "time": timestamp_at(each.time), "author": each.author}
            | {"sidecars": sum(it["number"] == each.number for it in sidecars), "note": each.note}
            for each in await store.history()
        ]

    print_rows(_with_the_store(path, rows), ("version", "hash", "time", "author", "sidecars", "note"), as_json=as_json)


@rules.command()
@click.argument("version")
@_author_option
@config_option
def rollback(version: str, author: str, path: Path) -> None:
    """Put an earlier version back in force, as a new version."""

    async def restore(store: RuleStore) -> None:
        earlier = await _named(store, version)
        await _add(store, path, lambda _: earlier.files, "", author, f"Rolled back to version {earlier.number}.")

    _with_the_store(path, restore)


def _with_the_store(path: Path, work: Callable[[RuleStore], Awaitable[T]]) -> T:
    if (config := ConfigFile(path).config).rule_store != "postgres":
        raise click.ClickException(f"{path} keeps its rules in files; give it rule_store: postgres")

    async def run() -> T:
        async with fleet_database(config) as database:
            return await work(RuleStore(database))

    return asyncio.run(run())


async def _named(store: RuleStore, version: str | None) -> StoredRules:
    numbers = [each.number for each in await store.history() if version in (None, str(each.number), each.version)]
    if not (numbers and (stored := await store.numbered(numbers[0]))):
        raise click.ClickException(f"there is no version {version}" if version else "no rules have been pushed yet")
    return stored


async def _add(
    store: RuleStore,
    path: Path,
    files_after: Callable[[StoredRules], tuple[File, ...]],
    team: str,
    author: str,
    note: str,
) -> None:
    sources = Sources(path)
    while True:
        sources.stored = newest = await store.newest()
        running = load_snapshot(sources, sources.snapshot()).policy  # whose agents keep their names
        sources.stored = StoredRules(files=(files := files_after(newest)))
        policy = load_snapshot(sources, sources.snapshot(), Checks(), running).or_raise(team or None)
        of_team(policy, team)
        if files == newest.files:
            click.echo(f"version {newest.number} already has these rules")
            return
        with suppress(Outdated):
            number = await store.add(newest.number, files, policy.version, author, note)
            click.echo(f"version {number} is stored (rules {policy.version})")
            return
