"""The environment that sends an agent's calls through Pillion."""

import os
import re
import shlex
from pathlib import Path

import click

from pillion.audit.collector import Collector
from pillion.cli.options import agent_option, chosen_agent, config_option
from pillion.core.caller import Assertions
from pillion.identity.assertions import MAX_ID, is_an_id
from pillion.loading.loader import load
from pillion.policy.policy import Policy
from pillion.policy.rules import Agent, token_digest
from pillion.policy.secrets import MissingSecret
from pillion.runtime.environment import AWS_CREDENTIALS, AWS_STAND_INS, agent_environment, postgres_environment

_OF_THE_COLLECTOR = re.compile(r"OTEL_EXPORTER_OTLP_(?:LOGS_)?(?:HEADERS|CLIENT_KEY)")
_WITHHELD = "held-by-pillion"  # not unset, since an SDK may refuse to start without its key


_conversation_option = click.option("--conversation", metavar="ID", help="The conversation that its calls belong to.")
_user_option = click.option("--user", metavar="ID", help="The end user for whom it acts.")


@click.command()
@agent_option
@_conversation_option
@_user_option
@config_option
def env(agent: str | None, conversation: str | None, user: str | None, path: Path) -> None:
    """Print the export lines that an agent needs.

    Use it as: eval "$(pillion env)"
    """
    policy = load(path)
    for name, value in _variables(policy, chosen_agent(policy, agent), Assertions(conversation, user)).items():
        click.echo(f"export {name}={shlex.quote(value)}")


@click.command("exec", context_settings={"allow_interspersed_args": False})
@agent_option
@_conversation_option
@_user_option
@config_option
@click.argument("command", nargs=-1, required=True)
def execute(
    agent: str | None, conversation: str | None, user: str | None, path: Path, command: tuple[str, ...]
) -> None:
    """Run COMMAND behind Pillion, without the secrets that the rules name.

    Each run is a new conversation, if the agent may assert one and --conversation names none.
    """
    policy = load(path)
    chosen = chosen_agent(policy, agent)
    run = f"run-{os.urandom(12).hex()}" if conversation is None and "conversation" in chosen.asserts else None
    variables = _variables(policy, chosen, Assertions(conversation, user, run))
    secret_names = {secret.env for holder, secret in policy.secrets() if holder is not chosen}
    secret_names.add("PILLION_TOKEN")
    inherited = {name: _WITHHELD if name in secret_names else value for name, value in os.environ.items()}
    if Collector(policy.config.audit.otlp, os.environ).endpoint("logs"):  # with these it could forge audit records
        inherited = {name: value for name, value in inherited.items() if not _OF_THE_COLLECTOR.fullmatch(name)}
    if _signs_for_aws(policy):
        inherited = {name: value for name, value in inherited.items() if name not in AWS_CREDENTIALS}
    try:
        os.execvpe(command[0], command, inherited | variables)
    except OSError as error:
        raise click.ClickException(f"cannot run {command[0]}: {error.strerror}") from None


def _variables(policy: Policy, agent: Agent, ids: Assertions) -> dict[str, str]:
    for kind, value in ("conversation", ids.conversation), ("user", ids.user):
        if value is not None and kind not in agent.asserts:
            raise click.ClickException(f'{agent.name} may not be given --{kind}; add "{kind}" to its asserts')
        if value is not None and not is_an_id(value):
            raise click.ClickException(f"--{kind} takes 1 to {MAX_ID} printable characters")
    config = policy.config
    if not config.tls.bundle.exists():
        click.echo(f"Warning: {config.tls.bundle} is not there yet; `pillion run` writes it.", err=True)
    token = _token(policy, agent)
    proxy = agent_environment(
        config.listen, config.tls.bundle, agent.name, token, tls=bool(config.tls.listener), ids=ids
    )
    proxy |= AWS_STAND_INS if _signs_for_aws(policy) else {}
    return proxy | (postgres_environment(config.postgres.listen, agent.name, token, ids) if config.postgres else {})


def _signs_for_aws(policy: Policy) -> bool:
    return any(rule.aws for each in policy.with_teams for rule in each.proxied)


def _token(policy: Policy, agent: Agent) -> str | None:
    if agent.secret:
        try:
            return agent.secret.read()
        except MissingSecret as missing:
            raise click.ClickException(f"{agent.name} has no token here: {missing}") from None
    given = os.environ.get("PILLION_AGENT_TOKEN", "")
    if token_digest(given) == agent.token_sha256 or (given and agent.jwt):
        return given
    if agent.name == policy.config.default_agent:
        return None
    fix = "set PILLION_AGENT_TOKEN to its token" if agent.token_sha256 or agent.jwt else "add a token_env"
    raise click.ClickException(f"{agent.name} has no token here; {fix}")
