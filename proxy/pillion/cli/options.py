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
team_option = click.option("--team", default="", metavar="NAME", help="Only this team's rules.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")


def chosen_agent(policy: Policy, name: str | None) -> Agent:
    agents = policy.all_agents
    name = name or policy.config.default_agent or (next(iter(agents)) if len(agents) == 1 else None)
    if not name:
        raise click.ClickException(f"name an agent with --agent{suggestion('', agents)}")
    if name not in agents:
        raise click.ClickException(f'there is no agent "{name}"{suggestion(name, agents)}')
    return agents[name]


def of_team(policy: Policy, team: str) -> Policy:
    if team and team not in policy.teams:
        raise click.ClickException(f'the ceiling has no team "{team}"{suggestion(team, policy.teams)}')
    return policy.teams.get(team, policy)
