"""What the models of sidecar.yaml and the rule files share: strictness, units, and errors that give the fix."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import ErrorDetails, PydanticCustomError

from pillion.policy.problems import InvalidFiles, Place, Problem, suggestion
from pillion.policy.yaml_source import KeyPath, Source

T = TypeVar("T")


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, arbitrary_types_allowed=True)
    filled_in: ClassVar[frozenset[str]] = frozenset()  # fields that the loader sets, and a file may not
    optional_secrets: ClassVar[frozenset[str]] = frozenset()

    @model_validator(mode="before")
    @classmethod
    def _keys_are_known_and_filled(cls, data: Any) -> Any:
        known = {each.alias or name for name, each in cls.model_fields.items()} - cls.filled_in
        for key, value in data.items() if isinstance(data, dict) else ():
            if key not in known and f"{key}_env" in known:
                raise key_error(key, f'has no key "{key}": secrets never stand in YAML; use {key}_env or {key}_file')
            if key not in known:
                raise key_error(key, f'has no key "{key}"{suggestion(key, known)}')
            if value is None:  # an emptied `approval:` or `mask:` must not switch a guard off
                raise key_error(key, f'has nothing after "{key}"; give it a value, or remove the key')
        return data


class NamedEntry(Model):
    """An entry that knows what it is called and where it is written."""

    filled_in = frozenset({"name", "place", "team"})
    name: str = ""
    place: SkipJsonSchema[Place] = Place()
    team: SkipJsonSchema[str] = ""  # that owns it, under a ceiling with teams

    @property
    def full_name(self) -> str:
        """Tells it from another team's entry of the same name."""
        return f"{self.team}::{self.name}" if self.team else self.name

    def is_equivalent_to(self, other: "NamedEntry") -> bool:
        return all(getattr(self, key) == getattr(other, key) for key in type(self).model_fields if key != "place")


M = TypeVar("M", bound=Model)


def key_error(key: str, message: str) -> PydanticCustomError:
    """Builds a validation error that is reported on the line of one key."""
    return PydanticCustomError("key", "{message}", {"key": key, "message": message})


def from_text(parse: Callable[[str], Any]) -> PlainValidator:
    def validate(value: Any) -> Any:
        if not isinstance(value, str):
            raise ValueError("must be text; put it in quotes")
        return parse(value)

    return PlainValidator(validate, json_schema_input_type=str)


def matching(pattern: str, expected: str) -> AfterValidator:
    def validate(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"must be {expected}")
        return value

    return AfterValidator(validate)


def _with_unit(units: dict[str, float], expected: str) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        parts = re.fullmatch(r"([0-9]*\.?[0-9]+) ?([a-z]+)", str(value).lower())
        if not parts or parts[2] not in units or not float(parts[1]):
            raise ValueError(f"must be {expected}")
        return float(parts[1]) * units[parts[2]]

    return parse


def _beside_the_config(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ".")) / path


seconds = _with_unit(
    {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}, "a duration above zero with its unit, like 1.5s, 10m or 24h"
)
_bytes = _with_unit(
    {"b": 1} | {f"{prefix}{i}b": 1024**power for power, prefix in enumerate("kmgt", 1) for i in ("", "i")},
    "a size with its unit, like 512KB or 16MB",
)

Duration = Annotated[float, PlainValidator(seconds, json_schema_input_type=Annotated[str, Field(title="duration")])]
Size = Annotated[
    int, PlainValidator(lambda value: int(_bytes(value)), json_schema_input_type=Annotated[str, Field(title="size")])
]
Count = Annotated[int, Field(strict=True, ge=1)]
Name = Annotated[str, matching(r"\w[\w.-]{0,127}", "a name of letters, digits, dots, dashes and underscores")]
Role = Annotated[
    str, matching(r"(?:agent:)?\w[\w.-]{0,127}", "a name of letters, digits, dots, dashes and underscores")
]
FilePath = Annotated[Path, AfterValidator(_beside_the_config)]


@dataclass(frozen=True)
class AlsoWritten:
    """Tells editors of a shorter way to write a value."""

    as_schema: Callable[[dict[str, Any]], Any] = field(compare=False)

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [usual := handler(core), self.as_schema(usual)]}


_ONE_AS_A_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_OR_JUST_ONE = AlsoWritten(lambda array: array["items"])
AnyNumberOf = Annotated[tuple[T, ...], _ONE_AS_A_LIST, _OR_JUST_ONE]
OneOrMore = Annotated[tuple[T, ...], _ONE_AS_A_LIST, Field(min_length=1), _OR_JUST_ONE]
OrNone = Annotated[
    T | None,
    BeforeValidator(lambda value: None if str(value)[:5].lower() == "none" else value),
    AlsoWritten(lambda _: {"const": "none"}),
]
AnyCase = Annotated[T, BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)]


class Versioned(Model):
    version: Literal[1]


def validated(model: type[M], source: Source, folder: Path, **context: Any) -> M:
    if not isinstance(source.data, dict) or "version" not in source.data:
        what = "is empty" if source.data is None else "has no version"
        raise InvalidFiles(Problem(source.place(), f'the file {what}; start it with "version: 1"'))
    return validated_at(model, source, (), source.data, folder=folder, **context)


def validated_at(model: type[M], source: Source, path: KeyPath, data: Any, **context: Any) -> M:
    """Validates `data`, which stands at `path` in the source."""
    try:
        return model.model_validate(data, context=context)
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)
        # A list whose every item is wrong also counts as too short.
        errors = [error for error in errors if error["type"] != "too_short"] or errors
        raise InvalidFiles(*(_problem(error, source, path) for error in errors)) from None


_FIXES = {
    "string_type": "must be text; put it in quotes",
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "tuple_type": "must be a list, like [a, b]",
    "too_short": "must not be empty",
}


def _problem(error: ErrorDetails, source: Source, within: KeyPath) -> Problem:
    path = _written_path((*within, *error["loc"]), source.data)
    kind, context = error["type"], error.get("ctx", {})
    if kind == "missing":
        message = f'needs the key "{error["loc"][-1]}"'
    elif kind in ("enum", "literal_error"):
        choices = re.findall(r"\w+", context["expected"].replace(" or ", " "))
        message = f'cannot be "{error["input"]}"{suggestion(str(error["input"]), choices)}'
        message = "must be written without quotes" if error["input"] in choices else message
    else:
        message = _FIXES.get(kind) or re.sub(r"^Input should", "must", error["msg"].removeprefix("Value error, "))
    subject = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)[1:] or "the file"
    return Problem(source.place(*path, *([context["key"]] if kind == "key" else [])), f"{subject} {message}")


def _written_path(location: KeyPath, data: Any) -> KeyPath:
    """Pydantic's location, less the steps that it adds for unions and one-item lists."""
    path: list[str | int] = []
    for step in location:
        if (isinstance(data, dict) and step in data) or (isinstance(data, list) and isinstance(step, int)):
            path.append(step)
            data = data[step]  # type: ignore[index]
    return tuple(path)
