import json
from pathlib import Path
from typing import Any

import click
from pydantic.json_schema import GenerateJsonSchema

from pillion.cli.options import config_option
from pillion.policy.ceiling import Ceiling
from pillion.policy.config import Config
from pillion.policy.rules import RuleFile
from pillion.policy.schema import Model

MODELS: dict[str, type[Model]] = {"rules": RuleFile, "config": Config, "ceiling": Ceiling}


class _AsWritten(GenerateJsonSchema):
    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])  # a default is kept in other units than it is written in

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])  # a key is left out, never left empty

    def model_schema(self, schema: Any) -> dict[str, Any]:
        written = super().model_schema(schema)
        for name in schema["cls"].filled_in:
            written["properties"].pop(name, None)
        return written

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema(kind: str) -> dict[str, Any]:
    schema = MODELS[kind].model_json_schema(schema_generator=_AsWritten)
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
