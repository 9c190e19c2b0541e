"""JSON Schemas, rewritten for those who read them."""

from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]

_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_NESTED = (
    "items",
    "prefixItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "contains",
)
_ON_VALUES = frozenset(
    "pattern format enum const minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum multipleOf "
    "uniqueItems propertyNames not if then else contains".split()
)
_IN_OPENAPI = frozenset(
    "type format title description default enum pattern minimum maximum minLength maxLength minItems maxItems "
    "uniqueItems multipleOf required properties additionalProperties items allOf anyOf oneOf not nullable".split()
)
_MAX_INLINED = 4


def _each_inner(schema: Schema, change: Callable[[Any], Any]) -> Schema:
    changed = dict(schema)
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            changed[key] = {name: change(inner) for name, inner in value.items()}
        elif key in _NESTED:
            changed[key] = list(map(change, value)) if isinstance(value, list) else change(value)
    return changed


def loosened(schema: Any) -> Any:
    """Reduces a schema to types and required keys, which a masked result still satisfies."""
    if not isinstance(schema, dict):
        return schema
    kept = {"anyOf" if key == "oneOf" else key: value for key, value in schema.items() if key not in _ON_VALUES}
    return _each_inner(kept, loosened)


def for_openapi(schema: Any, root: Schema | None = None, depth: int = 0) -> Any:
    """Converts a schema to the dialect of OpenAPI 3.0, with every reference written out, as Dify and Coze need."""
    if not isinstance(schema, dict):
        return {}
    root, schema = root or schema, dict(schema)
    if reference := schema.pop("$ref", None):
        target: Any = root
        for step in str(reference).split("/")[1:]:
            target = target.get(step, {}) if isinstance(target, dict) else {}
        return for_openapi({**target, **schema}, root, depth + 1) if depth < _MAX_INLINED else {"type": "object"}
    if isinstance(types := schema.get("type"), list):
        schema["anyOf"] = [{"type": name} for name in types]
        del schema["type"]
    options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    if "anyOf" in schema and len(options) < 2:
        nullable = {"nullable": True} if len(schema.pop("anyOf")) > len(options) else {}
        return for_openapi({**(options[0] if options else {}), **schema, **nullable}, root, depth)
    return _in_old_keywords(schema | ({"anyOf": options} if options else {}), root, depth)


def _in_old_keywords(schema: Schema, root: Schema, depth: int) -> Schema:
    kept = {key: value for key, value in schema.items() if key in _IN_OPENAPI and value is not None and value != []}
    if closed := kept.get("additionalProperties") is False:
        del kept["additionalProperties"]
    kept = _each_inner(kept, lambda inner: for_openapi(inner, root, depth))
    kept |= {"additionalProperties": False} if closed else {}
    kept |= {"enum": [schema["const"]]} if "const" in schema else {}
    for bound in "Minimum", "Maximum":
        if f"exclusive{bound}" in schema:
            kept |= {bound.lower(): schema[f"exclusive{bound}"], f"exclusive{bound}": True}
    if kept.get("type") == "null":
        del kept["type"]
    if "type" not in kept and all(isinstance(value, str) for value in kept.get("enum", [None])):
        kept["type"] = "string"
    if kept.get("type") == "array" and not isinstance(kept.get("items"), dict):
        kept["items"] = {}
    return kept
