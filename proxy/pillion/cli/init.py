from importlib.resources import files
from pathlib import Path

import click

from pillion.cli.options import config_option


@click.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), default=".")
@config_option
def init(folder: Path, path: Path) -> None:
    """Write a starter sidecar.yaml and rules/."""
    config = folder / path
    targets = {"sidecar.yaml": config, "agent.yaml": config.parent / "rules" / "agent.yaml"}
    if taken := [str(target) for target in targets.values() if target.exists()]:
        raise click.ClickException(f"{' and '.join(taken)} would be overwritten, so nothing was written")
    for name, target in targets.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes((files("pillion.cli") / "starter" / name).read_bytes())
        click.echo(f"wrote {target}")
    where = "" if config == Path("sidecar.yaml") else f" -c {config}"
    click.echo(f"Next: edit the rules, start `pillion run{where}`, then `pillion exec{where} -- YOUR_AGENT`.")
