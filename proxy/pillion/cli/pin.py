import asyncio
import json
from functools import partial
from pathlib import Path
from typing import Any

import click

from pillion.cli.options import config_option, of_team, team_option
from pillion.connectors.dialer import upstream_trust
from pillion.connectors.forwarder import Forwarder
from pillion.connectors.kinds import ConnectorContext, make_connector
from pillion.connectors.mcp.confinement import Confinement
from pillion.loading.loader import current_secrets, load
from pillion.policy.connectors import McpConfig
from pillion.policy.policy import Policy
from pillion.policy.problems import suggestion
from pillion.policy.proxied import McpCapability
from pillion.policy.served import McpToolCapability
from pillion.protocols.mcp.listings import pin_of


@click.command()
@click.argument("capability")
@click.option("--sse", is_flag=True, help="The server in the rule's match speaks HTTP+SSE.")
@team_option
@config_option
def pin(capability: str, sse: bool, team: str, path: Path) -> None:
    """Show a capability's MCP tool as its server now describes it, and the pin for that."""
    known = of_team(policy := load(path), team).capabilities
    if not (rule := known.get(capability)):
        raise click.ClickException(f'there is no capability "{capability}"{suggestion(capability, known)}')
    if not isinstance(rule, McpToolCapability) and not (isinstance(rule, McpCapability) and rule.match.tool):
        raise click.ClickException(f"{capability} is not for an MCP tool")
    name = rule.tool_name if isinstance(rule, McpToolCapability) else "".join(rule.match.tool[0].pieces)
    if not (tool := asyncio.run(_tools(policy, rule, sse)).get(name)):
        raise click.ClickException(f'the server lists no MCP tool "{name}"')
    click.echo(json.dumps(tool, indent=2), err=True)
    click.echo(f'pin: "{pin_of(tool)}"')


async def _tools(policy: Policy, rule: McpToolCapability | McpCapability, sse: bool) -> dict[str, Any]:
    if isinstance(rule, McpToolCapability):
        config = policy.config.connectors[rule.connector.first]
    else:
        server = {"url": rule.match.url.example(), "transport": "sse" if sse else "http", "headers": rule.headers}
        config = McpConfig.model_construct(type="mcp", **server)  # type: ignore[arg-type]
    trust = partial(upstream_trust, policy.config.tls.upstream_ca)
    try:
        connector = make_connector(
            config,
            ConnectorContext(
                rule.name, current_secrets(policy), Forwarder(trust, ()), trust, {}, Confinement.of(policy, {})
            ),
        )
    except ValueError as error:
        raise click.ClickException(f"the connector {error}") from None
    try:
        return {offer.name: offer.definition for offer in await connector.capabilities()}
    except Exception:
        raise click.ClickException("the server could not be reached, or did not list its tools") from None
    finally:
        await connector.close()
