"""A server's unary methods as tools, with JSON Schemas for their messages."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field

from pillion.connectors.connector import Offer
from pillion.protocols.grpc.values import is_repeated
from pillion.wire.descriptors import Descriptors
from pillion.wire.errors import Unreadable

_DEEPEST = 4
_TYPES = {Field.TYPE_BOOL: "boolean", Field.TYPE_STRING: "string", Field.TYPE_BYTES: "string"}
_TYPES |= {Field.TYPE_FLOAT: "number", Field.TYPE_DOUBLE: "number"}


def from_file(path: Path) -> Descriptors:
    try:
        return Descriptors(path.read_bytes())
    except (OSError, Unreadable):
        raise ValueError(f"cannot read {path}; make it with protoc --include_imports --descriptor_set_out") from None


def offers_in(descriptors: Descriptors) -> dict[str, Offer]:
    return {
        name: Offer(name, parameters=_schema(method.input_type, 0))
        for name, method in descriptors.methods.items()
        if not (method.client_streaming or method.server_streaming)
    }


def packed_in(message: Any) -> Iterator[Any]:
    """Yields each `google.protobuf.Any` in a message."""
    if message.DESCRIPTOR.full_name == "google.protobuf.Any":
        yield message
    for field, value in message.ListFields():
        if field.message_type:
            inner = value.values() if isinstance(value, Mapping) else value if is_repeated(field) else [value]
            yield from (packed for each in inner if hasattr(each, "ListFields") for packed in packed_in(each))


def _schema(message: Any, depth: int) -> dict[str, Any]:
    if depth > _DEEPEST or message.full_name.startswith("google.protobuf.") or message.GetOptions().map_entry:
        return {}
    return {"type": "object", "properties": {field.name: _of_field(field, depth) for field in message.fields}}


def _of_field(field: Any, depth: int) -> dict[str, Any]:
    if field.message_type and field.message_type.GetOptions().map_entry:
        return {"type": "object"}
    one: dict[str, Any] = {"type": _TYPES.get(field.type, "integer")}
    if field.enum_type:
        one = {"type": "string", "enum": list(field.enum_type.values_by_name)}
    one = _schema(field.message_type, depth + 1) if field.message_type else one
    return {"type": "array", "items": one} if is_repeated(field) else one


def has_other_spellings(value: Any, message: Any) -> bool:
    """Reports whether a message spells a field or an enum in another way than its descriptor.

    Protobuf also takes camelCase names and numbers for enums, which a rule's conditions would not have seen.
    """
    if isinstance(value, list):
        return any(has_other_spellings(item, message) for item in value)
    if not isinstance(value, dict) or not message or message.full_name.startswith("google.protobuf."):
        return False
    if message.GetOptions().map_entry:
        return has_other_spellings(list(value.values()), message.fields_by_name["value"].message_type)
    fields = message.fields_by_name
    return any(
        name not in fields
        or (
            fields[name].enum_type
            and any(
                each not in fields[name].enum_type.values_by_name
                for each in map(str, item if isinstance(item, list) else [item])
            )
        )
        or has_other_spellings(item, fields[name].message_type)
        for name, item in value.items()
    )
