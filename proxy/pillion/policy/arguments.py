"""Rules on a call's arguments: their schema, a budget on one of them, and GraphQL's root fields."""

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, Field, PlainValidator, StrictBool

from pillion.policy.problems import suggestion
from pillion.policy.schema import AlsoWritten, Duration, Model, OneOrMore
from pillion.wire import exact_json

T = TypeVar("T")

_KEYWORDS = frozenset(
    "$comment $defs $ref $schema additionalProperties allOf anyOf const contains contentEncoding contentMediaType "
    "default dependentRequired dependentSchemas deprecated description else enum example examples exclusiveMaximum "
    "exclusiveMinimum format if items maxContains maxItems maxLength maxProperties maximum minContains minItems "
    "minLength minProperties minimum multipleOf not oneOf pattern patternProperties prefixItems properties "
    "propertyNames readOnly required then title type unevaluatedItems unevaluatedProperties "
    "uniqueItems writeOnly".split()
)
_AS_TEXT = {
    "integer": re.compile(r"-?(?:0|[1-9][0-9]{0,37})"),
    "number": re.compile(r"-?(?:0|[1-9][0-9]{0,37})(?:\.[0-9]{1,38})?"),
    "boolean": re.compile(r"true|false"),
}


def plain(value: Any) -> Any:
    """Copies a value using only built-in types, which are all that the validator and CEL accept."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return float(value) if isinstance(value, float) else value


@dataclass(frozen=True)
class Params:
    schema: dict[str, Any]  # of the arguments as one object
    _validator: Any = field(compare=False, repr=False)

    @classmethod
    def parse(cls, written: Any) -> Self:
        import jsonschema_rs  # it takes 4 MB, so it loads with the first rule that needs it

        if not isinstance(written, dict):
            raise ValueError("must map each argument's name to its JSON Schema, like {id: {type: integer}}")
        schema = plain(written) if written.get("type") == "object" else _as_object(plain(written))
        _check_keywords(schema)
        try:
            options = jsonschema_rs.RegexOptions()  # linear, unlike the default engine
            validator = jsonschema_rs.Draft202012Validator(schema, validate_formats=True, pattern_options=options)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"is not a valid JSON Schema: {str(error).splitlines()[0]}") from None
        return cls(schema, validator)

    @property
    def properties(self) -> Mapping[str, Any]:
        return dict(self.schema.get("properties", {}))

    @property
    def bounds_other_names(self) -> bool:
        return not self.schema.keys() <= {"type", "properties", "required", "description", "title"}

    def fix_for(self, name: str) -> str | None:
        """Returns advice if a name that a rule reads cannot be what its author meant."""
        is_suspect = self.schema.get("additionalProperties") is False or difflib.get_close_matches(
            name, self.properties, cutoff=0.8
        )
        return suggestion(name, self.properties) if is_suspect and name not in self.properties else None

    @property
    def objects(self) -> list[str]:
        return [
            name for name, each in self.properties.items() if isinstance(each, dict) and each.get("type") == "object"
        ]

    def converted(self, name: str, text: Any) -> Any:
        """Converts a value from a path, a query or a form to its declared type."""
        declared = self.properties.get(name, {})
        schema = declared if isinstance(declared, dict) else {}
        return _converted(schema, text)

    def with_defaults(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        defaults = {name: s["default"] for name, s in self.properties.items() if isinstance(s, dict) and "default" in s}
        return defaults | dict(arguments)

    def faults(self, arguments: Mapping[str, Any]) -> Iterator[str]:
        """Lists the ways in which arguments break the schema.

        Each names the rule that was broken, and never quotes a value.
        """
        for error in self._validator.iter_errors(plain(arguments)):
            where, keyword = ".".join(map(str, error.instance_path))[:80] or "the arguments", error.schema_path[-1:]
            if keyword == ["required"]:
                yield f'"{error.kind.property}" is missing from {where}'
            elif keyword == ["additionalProperties"]:
                yield f"{where} may hold only what is declared"
            else:
                yield f"{where} must satisfy {''.join(map(str, keyword))}: {self._at(error.schema_path)}"

    def _at(self, path: list[str | int]) -> str:
        rule: Any = self.schema
        for step in path:
            if isinstance(rule, list):
                rule = rule[int(step)]
            elif isinstance(rule, dict):
                rule = rule.get(step)
        return exact_json.dumps(rule)[:200]


def _as_object(written: dict[str, Any]) -> dict[str, Any]:
    """Converts declared arguments to a JSON Schema object.

    An argument is required unless it has a default, or says `required: false`.
    """
    properties, required = {}, []
    for name, schema in written.items():
        if not isinstance(schema, dict):
            raise ValueError(f"needs a JSON Schema for {name}, like {{type: string}}")
        is_required = schema.pop("required") if isinstance(schema.get("required"), bool) else "default" not in schema
        properties[name] = schema
        if is_required:
            required.append(name)
    return {"type": "object", "properties": properties, "required": required}


def _check_keywords(schema: Any) -> None:
    """Rejects unknown keywords in a schema.

    JSON Schema ignores a keyword that it does not know, so a misspelt `maximum` would bound nothing.
    """
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key not in _KEYWORDS:
            raise ValueError(f'has no keyword "{key}"{suggestion(key, _KEYWORDS)}')
        if key == "$ref" and not str(value).startswith("#"):
            raise ValueError("may refer with $ref only to a part of itself")
        if key in ("properties", "patternProperties", "$defs", "dependentSchemas") and isinstance(value, dict):
            value = list(value.values())
        elif key in ("const", "default", "enum", "example", "examples", "dependentRequired"):
            continue
        for inner in value if isinstance(value, list) else [value]:
            _check_keywords(inner)


def _converted(schema: Any, text: Any) -> Any:
    if not isinstance(schema, dict):
        return text
    if isinstance(text, list):  # given by repeating its name, or in brackets
        return [_converted(schema.get("items"), each) for each in text]
    if isinstance(text, dict):
        others = schema.get("additionalProperties")
        return {key: _converted(schema.get("properties", {}).get(key, others), each) for key, each in text.items()}
    types = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    if "array" in types:
        return [_converted(items if isinstance(items := schema.get("items"), dict) else {}, text)]
    options = schema.get("enum", [schema["const"]] if "const" in schema else [])
    if "type" not in schema and options and text not in options:
        types = ["number", "boolean"]
    fits = "string" not in types and any(name in _AS_TEXT and _AS_TEXT[name].fullmatch(text) for name in types)
    return exact_json.loads(text) if fits else text


def _spelled_out(value: Any) -> Any:
    """Expands a boolean setting: `true` stands for every default, and `false` for none."""
    if isinstance(value, bool):
        return {} if value else None
    return value


Parameters = Annotated[Params, PlainValidator(Params.parse, json_schema_input_type=dict[str, Any])]
OrTrue = Annotated[
    T | None,
    BeforeValidator(_spelled_out),
    AlsoWritten(lambda _: {"type": "boolean"}),
]


class Window(Model):
    """Over what time, and for whom, a sum is kept."""

    per: Duration
    shared: StrictBool = False  # one sum for every agent, in place of one each
    per_user: StrictBool = False


class Budget(Window):
    max: Annotated[float, Field(strict=True, gt=0, le=1e12)]
    argument: str


class GraphQl(Model):
    fields: OneOrMore[str] = ()
