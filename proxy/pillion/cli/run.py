from pathlib import Path

import click

from pillion.cli.options import config_option


@click.command()
@config_option
def run(path: Path) -> None:
    """Serve until SIGTERM, then drain."""
    from pillion.runtime import servers, sidecar

    try:
        sidecar.run(path)
    except servers.CannotListen as error:
        raise click.ClickException(str(error)) from None
