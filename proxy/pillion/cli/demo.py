from pathlib import Path

import click

from pillion.cli.options import config_option


@click.command()
@click.option("--serve", is_flag=True, help="Stay up afterwards, for calls of your own.")
@config_option
def demo(serve: bool, path: Path) -> None:
    """Play an agent against a sample shop, and show each verdict.

    The demo makes its own config in a temporary folder, and reads no other.
    """
    from pillion.demo.play import play

    if not play(serve=serve):
        raise click.ClickException("the demo did not go as scripted")
