"""A server's unary methods, from its reflection service or from a descriptor set, and their JSON Schemas."""

from pathlib import Path
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from pillion.connectors.connector import Offer

_DEEPEST = 4
_TYPES = {Field.TYPE_BOOL: "boolean", Field.TYPE_STRING: "string", Field.TYPE_BYTES: "string"}
_TYPES |= {Field.TYPE_FLOAT: "number", Field.TYPE_DOUBLE: "number"}


def from_file(path: Path) -> dict[str, Any]:
    pool = DescriptorPool()
    try:
        files = [
            pool.AddSerializedFile(file.SerializeToString())
            for file in FileDescriptorSet.FromString(path.read_bytes()).file
        ]
    except (OSError, DecodeError, TypeError):
        raise ValueError(f"cannot read {path}; make it with protoc --include_imports --descriptor_set_out") from None
    return _unary([service for file in files for service in file.services_by_name.values()])


def by_reflection(channel: Any) -> dict[str, Any]:
    """Fetches a method's descriptor from the server's reflection service. This blocks."""
    pool = DescriptorPool(database := ProtoReflectionDescriptorDatabase(channel))
    return _unary(
        [pool.FindServiceByName(name) for name in database.get_services() if not name.startswith("grpc.reflection")]
    )


def _unary(services: list[Any]) -> dict[str, Any]:
    methods = (method for service in services for method in service.methods)
    return {
        f"{m.containing_service.full_name}/{m.name}": m
        for m in methods
        if not (m.client_streaming or m.server_streaming)
    }


def offer_of(name: str, method: Any) -> Offer:
    return Offer(name, parameters=_schema(method.input_type, 0))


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
    return {"type": "array", "items": one} if field.is_repeated else one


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
