import os
from pathlib import Path

import click

from pillion.cli.options import config_option
from pillion.listeners.certificates import Authority
from pillion.policy.load import ConfigFile


@click.group()
def ca() -> None:
    """The authority that lets Pillion read TLS."""


@ca.command()
@click.option("--distrust", is_flag=True, help="The old key has leaked: agents must load the new bundle.")
@config_option
def rotate(distrust: bool, path: Path) -> None:
    """Replace Pillion's own CA. A running sidecar takes it up, and agents with the old bundle go on working."""
    config = ConfigFile(path).config
    if config.tls.ca_cert:
        raise click.ClickException(
            "the CA is the one that tls.ca_cert names; replace its files, and see tls.also_trust"
        )
    if config.data.exists() and (owner := config.data.stat().st_uid) != os.geteuid():
        raise click.ClickException(
            f"run this as uid {owner}, who owns {config.data}, or the sidecar cannot read the key"
        )
    Authority.renew(config.data, None if distrust else Authority.open(config.tls, config.data))
    click.echo(f"The CA is replaced. The sidecar writes {config.tls.bundle} anew within a second, or when it starts.")
