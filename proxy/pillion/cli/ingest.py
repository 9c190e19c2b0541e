"""Loads documents into a knowledge connector. A file that has not changed is not embedded again."""

import asyncio
import os
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import click

from pillion.cli.options import config_option
from pillion.cli.output import printable
from pillion.connectors.connector import Unavailable
from pillion.connectors.dialer import upstream_trust
from pillion.connectors.hub import Hub
from pillion.connectors.invocations import internal_invocation
from pillion.connectors.kinds import missing_extra
from pillion.core.refusal import Refusal
from pillion.loading.loader import current_secrets, load
from pillion.policy.connectors import KnowledgeConfig
from pillion.policy.policy import Policy
from pillion.policy.problems import suggestion
from pillion.policy.secrets import MissingSecret


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--into", metavar="CONNECTOR", help="Needed if there are several knowledge connectors.")
@click.option("--prune", is_flag=True, help="Also forget the files that have gone from these folders.")
@config_option
def ingest(paths: tuple[Path, ...], into: str | None, prune: bool, path: Path) -> None:
    """Load text and Markdown files, or folders of them, into a knowledge connector."""
    policy = load(path)
    stores = {name: each for name, each in policy.config.connectors.items() if isinstance(each, KnowledgeConfig)}
    if (into := into or (next(iter(stores)) if len(stores) == 1 else "")) not in stores:
        lack = f"name a knowledge connector with --into{suggestion(into, stores)}"
        raise click.ClickException(lack if stores else f"{path} has no connector of the type knowledge")
    try:
        for name in into, stores[into].embedding:
            for secret in policy.config.connectors[name].secrets():
                secret.read()
        counts = asyncio.run(_ingest(policy, into, paths, path.resolve().parent, prune))
    except ImportError as missing:
        raise click.ClickException(f"{into} {missing_extra(missing, 'knowledge')}") from None
    except (MissingSecret, Unavailable, Refusal) as error:
        raise click.ClickException(f"{into}: {error}") from None
    click.echo(", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "No text or Markdown is there.")
    if counts["failed"] or not counts:
        raise click.exceptions.Exit(1)


async def _ingest(policy: Policy, into: str, paths: tuple[Path, ...], home: Path, prune: bool) -> Counter[str]:
    from pillion.connectors.knowledge.connector import Knowledge
    from pillion.connectors.knowledge.ingestion import Ingestion, files_in

    def source(file: Path) -> str:  # the same from whichever folder the command is run
        return os.path.relpath(file.parent.resolve() / file.name, home).encode(errors="replace").decode()

    hub, counts = Hub(partial(upstream_trust, policy.config.tls.upstream_ca), ()), Counter[str]()
    hub.adopt(hub.prepare(policy, current_secrets(policy)))
    try:
        knowledge = hub.slots[into].connector
        assert isinstance(knowledge, Knowledge)
        ingestion = await Ingestion.begin(knowledge, internal_invocation(into, {}, 120, policy, "pillion"))
        files = {}
        for file, why_skipped in (found for each in paths for found in files_in(each)):
            if why_skipped:
                click.echo(f"{printable(file)}: skipped, since {why_skipped}", err=True)
            else:
                files[source(file)] = file
        with click.progressbar(files.items(), label="Ingesting", show_pos=True, file=sys.stderr) as progress:
            for name, file in progress:
                try:
                    counts[await ingestion.add(name, file)] += 1
                except (ValueError, OSError) as error:
                    click.echo(f"\n{printable(file)}: {getattr(error, 'strerror', error)}", err=True)
                    counts["failed"] += 1
        for name in ingestion.known.keys() - files.keys() if prune else ():
            if any(Path(os.path.normpath(home / name)).is_relative_to(each.resolve()) for each in paths):
                await knowledge.collection.put(name, "", [], [])
                counts["removed"] += 1
        return counts
    finally:
        await hub.close()
