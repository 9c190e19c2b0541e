"""Describes a model in JSON Schema as people write it, for their editors and for the console's forms."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from pillion.policy.schema import Model


class _AsWritten(GenerateJsonSchema):
    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])  # a default is kept in other units than it is written in

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])  # a key is left out, never left empty

    def model_schema(self, schema: Any) -> dict[str, Any]:
        written = super().model_schema(schema)
        for name in getattr(schema["cls"], "filled_in", ()):
            written["properties"].pop(name, None)
        return written

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}  # a team's own node may have a setting of any type


def schema_as_written(model: type[Model]) -> dict[str, Any]:
    return model.model_json_schema(schema_generator=_AsWritten)
