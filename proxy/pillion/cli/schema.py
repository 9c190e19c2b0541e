import json
from pathlib import Path
from typing import Any

import click

from pillion.cli.options import config_option
from pillion.policy.ceiling import Ceiling
from pillion.policy.config import Config
from pillion.policy.json_schemas import schema_as_written
from pillion.policy.rules import RuleFile
from pillion.policy.schema import Model

MODELS: dict[str, type[Model]] = {"rules": RuleFile, "config": Config, "ceiling": Ceiling}


def json_schema(kind: str) -> dict[str, Any]:
    schema = schema_as_written(MODELS[kind])
    if kind == "rules":
        schema["$defs"]["Sql"]["required"].remove("dialect")  # a connector knows its own
        for section in schema["properties"].keys() - {"version"}:
            schema["properties"][section] = {"anyOf": [schema["properties"][section], {"type": "null"}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


@click.command()
@click.argument("kind", type=click.Choice(list(MODELS)), default="rules")
@config_option
def schema(kind: str, path: Path) -> None:
    """Print the JSON Schema of a rule file (the default), of sidecar.yaml or of a ceiling, for an editor."""
    click.echo(json.dumps(json_schema(kind), indent=2))
