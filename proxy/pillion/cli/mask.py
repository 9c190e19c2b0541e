import sys
from pathlib import Path

import click

from pillion.cli.options import config_option
from pillion.masking import styles
from pillion.masking.detectors.patterns import PatternDetector
from pillion.masking.finder import Finder
from pillion.masking.formats.plain import mask_plain
from pillion.masking.masker import Masker
from pillion.masking.spans import Kind
from pillion.policy.problems import suggestion
from pillion.wire.errors import Unreadable
from pillion.wire.text import as_text


@click.command()
@click.option("--kinds", default="all", metavar="A,B", help=f"Of: {', '.join(Kind)}.  [default: all]")
@click.option("--style", type=click.Choice(["partial", "redact"]), default="partial", show_default=True)
@click.option(
    "--pattern", "patterns", multiple=True, metavar="REGEX", help="A pattern to try, as a rule would give it."
)
@config_option
def mask(kinds: str, style: str, patterns: tuple[str, ...], path: Path) -> None:
    """Mask standard input, as text, to standard output. Needs no config."""
    chosen = {name.strip().lower() for name in kinds.split(",")}
    for unknown in chosen - {"all", *Kind}:
        raise click.ClickException(f'there is no kind "{unknown}"{suggestion(unknown, Kind)}')
    try:
        detectors = [PatternDetector("pattern", pattern) for pattern in patterns]
    except ValueError as error:
        raise click.ClickException(f"--pattern {error}") from None
    masker = Masker(Finder(tuple(Kind) if "all" in chosen else chosen, detectors), getattr(styles, style))
    try:
        sys.stdout.buffer.write(mask_plain(masker, as_text(sys.stdin.buffer.read())).encode())
    except Unreadable as error:
        raise click.ClickException(f"the input cannot be masked: {error}") from None
