"""Commands that turn audit into better rules. They read the store, whether or not a sidecar is running."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import click

from pillion.audit.search import Search, moment
from pillion.cli.options import config_option, json_option, of_team, team_option
from pillion.cli.output import printable
from pillion.drafts import learning
from pillion.drafts import replay as replaying
from pillion.drafts.recorded import Recorded, recorded_calls
from pillion.loading.loader import load, load_snapshot
from pillion.loading.sources import Sources
from pillion.policy.policy import Policy

_agent_option = click.option("--agent", metavar="NAME", help="Only this agent's calls.")
_since_option = click.option(
    "--since", type=moment, metavar="TIME", help="2026-12-01T09:30Z, or 15m for that long ago."
)


@click.command()
@_agent_option
@_since_option
@team_option
@config_option
def learn(agent: str | None, since: str | None, team: str, path: Path) -> None:
    """Print a rule file of the capabilities that audit shows are missing."""
    policy = load(path, skip_empty=True)  # the shell has made the file that this is to fill
    policy = policy.for_agent(agent) if agent else of_team(policy, team)
    click.echo(learning.learn(policy, recorded_calls(policy, Search(agent=agent, since=since))))


@click.command()
@click.option("--rules", "folder", type=click.Path(path_type=Path), required=True, metavar="DIR", help="The new rules.")
@_agent_option
@_since_option
@json_option
@config_option
def replay(folder: Path, agent: str | None, since: str | None, as_json: bool, path: Path) -> None:
    """Show which recorded calls other rules would decide differently, and which cannot be judged."""
    policy = load_snapshot(sources := Sources(path), sources.snapshot(folder)).or_raise()
    _report(policy, recorded_calls(policy, Search(agent=agent, since=since)), as_json)


def _report(policy: Policy, calls: Iterable[Recorded], as_json: bool) -> None:
    totals: Counter[str] = Counter()
    lines: Counter[tuple[str, str]] = Counter()
    for each in replaying.replay(policy, calls):
        totals[outcome := "cannot judge" if not each.verdict else "changed" if each.differs else "same"] += 1
        if outcome != "same" and as_json:
            about = {key: each.call.record[key] for key in ("seq", "call_id", "agent", "method", "url")}
            click.echo(json.dumps(about | {"was": each.call.verdict, "now": each.verdict, "why": each.why}))
        elif outcome != "same":
            change = f"{each.call.verdict} → {each.verdict}" if each.verdict else outcome
            lines[change, f"{each.call}  ({each.why[:100]})"] += 1
    for (change, call), times in sorted(lines.items()):
        click.echo(f"{change}  {times}×  {printable(call)}")
    click.echo(
        f"{totals.total()} call(s): {totals['changed']} changed, {totals['same']} the same, "
        f"{totals['cannot judge']} cannot be judged. Limits, budgets, the retry guard and reflection are not replayed.",
        err=as_json,
    )
