"""Fills `{{ args.line }}` and the like. What is filled in is never read as a template again."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pillion.core.refusal import Code, Refusal
from pillion.wire import exact_json

HOLE = re.compile(r"\{\{ *([^{}]*?) *\}\}")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else exact_json.dumps(value)


def render(template: Any, values: Mapping[str, Any]) -> Any:
    """Fills in a template. Text that is one hole and nothing else becomes the value itself, of whatever type."""
    if isinstance(template, dict):
        return {key: render(item, values) for key, item in template.items()}
    if isinstance(template, list | tuple):
        return [render(item, values) for item in template]
    if not isinstance(template, str):
        return template
    if only := HOLE.fullmatch(template):
        return _value_at(only[1], values)
    return HOLE.sub(lambda hole: as_text(_value_at(hole[1], values)), template)


def holes_in(template: Any) -> Iterator[str]:
    if isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from holes_in(item)
    elif isinstance(template, str):
        yield from HOLE.findall(template)


def _value_at(path: str, value: Any) -> Any:
    for name in path.split("."):
        if isinstance(value, list) and name.isdecimal() and int(name) < len(value):
            value = value[int(name)]
        elif isinstance(value, Mapping) and name in value:
            value = value[name]
        else:
            raise Refusal(Code.BAD_ARGUMENTS, f'It reads {path}, and there is no "{name}".')
    return value
