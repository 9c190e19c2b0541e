import json
from pathlib import Path

import click
import yaml

from pillion.cli.options import config_option
from pillion.drafts.openapi import OpenApi


class _Loader(yaml.CSafeLoader):
    """Dates, and words such as `on`, stay text, as they are in JSON."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)
_Loader.add_constructor(
    "tag:yaml.org,2002:bool", lambda _, n: {"true": True, "false": False}.get(n.value.lower(), n.value)
)


@click.group("import")
def importing() -> None:
    """Draft capabilities from an API's own description."""


@importing.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--role", default="agent", show_default=True, help="Who is to hold them.")
@click.option("--connector", metavar="NAME", help="Serve them through this http connector, in place of the proxy.")
@click.option("--base-url", metavar="URL", help="In place of the document's first server.")
@config_option
def openapi(file: Path, role: str, connector: str | None, base_url: str | None, path: Path) -> None:
    """Print a rule file for an OpenAPI 3 or Swagger 2 document, in JSON or YAML. Writes will wait for approval."""
    try:
        text = file.read_text("utf-8-sig")
        document = json.loads(text) if text.lstrip().startswith("{") else yaml.load(text, _Loader)
        click.echo(OpenApi(document).draft(role, base_url, connector))
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise click.ClickException(f"{file} cannot be imported: {error}") from None
    except (TypeError, AttributeError, LookupError):
        raise click.ClickException(f"{file} cannot be imported: a part of it is not as OpenAPI has it") from None
