"""Options that several commands take."""

from pathlib import Path

import click

from pillion.policy.policy import Policy
from pillion.policy.problems import suggestion
from pillion.policy.rules import Agent

config_option = click.option(
    "-c",
    "--config",
    "path",
    type=click.Path(readable=False, path_type=Path),
    default="sidecar.yaml",
    metavar="FILE",
    help="The config file.  [default: sidecar.yaml]",
)
agent_option = click.option("--agent", metavar="NAME", help="Needed if there are several, and no default_agent.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")


def chosen_agent(policy: Policy, name: str | None) -> Agent:
    name = name or policy.config.default_agent or (next(iter(policy.agents)) if len(policy.agents) == 1 else None)
    if not name:
        raise click.ClickException(f"name an agent with --agent{suggestion('', policy.agents)}")
    if name not in policy.agents:
        raise click.ClickException(f'there is no agent "{name}"{suggestion(name, policy.agents)}')
    return policy.agents[name]
