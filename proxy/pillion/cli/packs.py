from importlib.resources import files
from pathlib import Path

import click

from pillion.cli.options import config_option


@click.command()
@click.argument("name", required=False)
@config_option
def packs(name: str | None, path: Path) -> None:
    """List the rule packs, or print the one called NAME.

    Use it as: pillion packs mail > rules/mail.yaml
    """
    texts = {
        each.name.removesuffix(".yaml"): each.read_text("utf-8") for each in (files("pillion") / "packs").iterdir()
    }
    if name is None:
        for each, text in sorted(texts.items()):
            click.echo(f"{each:<18}{_first_sentence(text)}")
    elif text := texts.get(name.lower().removesuffix(".yaml"), ""):
        click.echo(text, nl=False)
    else:
        raise click.ClickException(f'there is no pack "{name}"; the packs are {", ".join(sorted(texts))}')


def _first_sentence(pack: str) -> str:
    heading = pack.partition("\nversion:")[0].removeprefix("# ").replace("\n# ", " ")
    return heading.partition(". ")[0].removesuffix(".") + "."
