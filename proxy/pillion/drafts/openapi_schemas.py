"""Follows an OpenAPI document's references, and converts its schemas to those of `params`."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from pillion.policy.arguments import Params
from pillion.wire import exact_json

_BOUNDS = "minimum maximum minLength maxLength minItems maxItems".split()
_KEPT = ["type", "enum", "format", "pattern", *_BOUNDS]
_DEEPEST = 3
_MAX_PARTS = 64

Schema = dict[str, Any]


class Schemas:
    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self.left_out: set[str] = set()  # what could not be converted

    def resolved(self, item: Any) -> dict[str, Any]:
        for _ in range(16):
            if not isinstance(item, dict) or not isinstance(reference := item.get("$ref"), str):
                return item if isinstance(item, dict) else {}
            self.left_out |= set() if reference.startswith("#/") else {f"$ref: {reference}"[:80]}
            item = self._document if reference.startswith("#/") else {}
            for step in reference.split("/")[1:]:
                item = item.get(unquote(step).replace("~1", "/").replace("~0", "~")) if isinstance(item, dict) else {}
        return {}

    def merged(self, written: Any) -> Schema:
        """Joins a schema with the parts of its `allOf`, however deeply those nest."""
        whole: Schema = {}
        parts = [self.resolved(written)]
        for part in parts:
            parts += map(self.resolved, part.get("allOf", ()) if len(parts) < _MAX_PARTS else ())
            joined = {}
            if "properties" in part:
                joined["properties"] = part["properties"] | whole.get("properties", {})
            required = part["required"] if isinstance(part.get("required"), list) else []
            whole = part | whole | joined | {"required": [*whole.get("required", ()), *required]}
        return whole

    def converted(self, written: Any, depth: int = 0) -> Schema:
        """Converts the plain parts of a schema. What is left out only makes the draft accept more."""
        source, schema = self.merged(written), dict[str, Any]()
        for key in _KEPT if source.get("type") != "file" else ():
            if (value := source.get(key)) is not None:
                schema |= self._if_valid(key, value)
        for bound in "minimum", "maximum":
            if (exclusive := source.get(key := f"exclusive{bound.title()}")) is True and bound in schema:
                schema[key] = schema.pop(bound)
            elif type(exclusive) in (int, float):
                schema[key] = exclusive
        self.left_out |= source.keys() & {"oneOf", "anyOf", "not"}
        if source.get("nullable"):
            schema |= {"type": [schema["type"], "null"]} if isinstance(schema.get("type"), str) else {}
            schema |= {"enum": [*schema["enum"], None]} if None not in schema.get("enum", [None]) else {}
        schema |= described(source)
        if depth < _DEEPEST:
            for name, each in source.get("properties", {}).items():
                if not self.resolved(each).get("readOnly"):
                    schema.setdefault("properties", {})[str(name)] = self.converted(each, depth + 1)
            if required := [name for name in dict.fromkeys(source["required"]) if name in schema.get("properties", ())]:
                schema["required"] = required
            schema |= {"items": self.converted(source["items"], depth + 1)} if "items" in source else {}
        return schema

    def _if_valid(self, key: str, value: Any) -> Schema:
        with suppress(ValueError, TypeError):
            if key in _BOUNDS and isinstance(value, str) and re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", value):
                value = exact_json.loads(value)
            Params.parse({"it": {key: value}})
            return {key: value}
        self.left_out.add(f"{key}: {value}"[:80])
        return {}


def sentence(text: Any) -> str:
    return " ".join(str(text).strip().partition("\n\n")[0].split())[:200]


def described(source: dict[str, Any]) -> Schema:
    return {"description": sentence(source["description"])} if source.get("description") else {}
