"""Converts protobuf messages to the values that rules read, and back.

This differs from protobuf's own JSON where that would mislead a rule: a 64-bit integer is a number, bytes that hold
text are that text, and a field that the descriptors do not know is an error, since nothing could check or mask it.
"""

import base64
import json
import math
from contextlib import suppress
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from pillion.policy.arguments import plain
from pillion.wire.errors import Unreadable

_AS_IN_JSON = {f"google.protobuf.{each}" for each in "Timestamp Duration FieldMask Struct Value ListValue".split()}
_ANY, _TYPE, _BINARY = "google.protobuf.Any", "@type", "@base64"
_UNFIT = (TypeError, ValueError, KeyError, AttributeError, json_format.Error)


def decode(kind: Any, data: bytes) -> dict[str, Any]:
    try:
        values = _of_message(kind.FromString(data))
    except (DecodeError, json_format.Error, ValueError, RecursionError):
        raise Unreadable(f"it is not a valid {kind.DESCRIPTOR.full_name}") from None
    return (
        values
        if kind.DESCRIPTOR.full_name not in _AS_IN_JSON and not _is_a_wrapper(kind.DESCRIPTOR)
        else {"value": values}
    )


def encode(kind: Any, values: dict[str, Any]) -> bytes:
    """Builds a message. A field whose value no longer has its type, as a masked number has not, is left empty."""
    is_boxed = kind.DESCRIPTOR.full_name in _AS_IN_JSON or _is_a_wrapper(kind.DESCRIPTOR)
    with suppress(*_UNFIT):
        _fill(message := kind(), values["value"] if is_boxed else values)
    return bytes(message.SerializePartialToString())


def has_binary(values: Any) -> bool:
    inner = values.values() if isinstance(values, dict) else values if isinstance(values, list) else ()
    return (isinstance(values, dict) and _BINARY in values) or any(map(has_binary, inner))


def _is_a_wrapper(descriptor: Any) -> bool:
    return bool(descriptor.file.name == "google/protobuf/wrappers.proto")


def _is_a_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def is_repeated(field: Any) -> bool:
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def _packed_in(message: Any, type_url: str) -> Any:
    try:
        return message_factory.GetMessageClass(
            message.DESCRIPTOR.file.pool.FindMessageTypeByName(type_url.rpartition("/")[2])
        )
    except (KeyError, TypeError):
        raise Unreadable("it holds an Any whose type is not in its descriptors") from None


def _of_message(message: Any) -> Any:
    descriptor = message.DESCRIPTOR
    if len(UnknownFieldSet(message)) or any(field.is_extension for field, _ in message.ListFields()):
        raise Unreadable(f"its {descriptor.full_name} has a field that the descriptors do not know")
    if descriptor.full_name in _AS_IN_JSON:
        return json_format.MessageToDict(message)
    if descriptor.full_name == _ANY and message.type_url:
        return {_TYPE: message.type_url, **decode(_packed_in(message, message.type_url), message.value)}
    given = (each for each in descriptor.fields if not each.has_presence or message.HasField(each.name))
    values = {each.name: _of_field(each, getattr(message, each.name)) for each in given}
    return values["value"] if _is_a_wrapper(descriptor) else values


def _of_field(field: Any, value: Any) -> Any:
    if _is_a_map(field):
        inner = field.message_type.fields_by_name["value"]
        return {key if isinstance(key, str) else json.dumps(key): _of_one(inner, value[key]) for key in sorted(value)}
    return [_of_one(field, each) for each in value] if is_repeated(field) else _of_one(field, value)


def _of_one(field: Any, value: Any) -> Any:
    if field.message_type:
        return _of_message(value)
    if field.enum_type:
        return known.name if (known := field.enum_type.values_by_number.get(value)) else value
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
        return {_BINARY: base64.b64encode(value).decode()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _fill(message: Any, values: Any) -> None:
    descriptor = message.DESCRIPTOR
    message.SetInParent()
    if descriptor.full_name in _AS_IN_JSON:
        json_format.ParseDict(plain(values), message)
    elif descriptor.full_name == _ANY and _TYPE in values:
        inner = {name: value for name, value in values.items() if name != _TYPE}
        message.type_url, message.value = values[_TYPE], encode(_packed_in(message, values[_TYPE]), inner)
    else:
        for name, value in ({"value": values} if _is_a_wrapper(descriptor) else values).items():
            with suppress(*_UNFIT):
                _set(message, descriptor.fields_by_name[name], value)


def _set(message: Any, field: Any, value: Any) -> None:
    own = getattr(message, field.name)
    if _is_a_map(field):
        of_key, of_value = (field.message_type.fields_by_name[each] for each in ("key", "value"))
        for name, item in value.items():
            key = name if of_key.type == FieldDescriptor.TYPE_STRING else json.loads(name)
            if of_value.message_type:
                _fill(own[key], item)
            else:
                own[key] = _scalar(of_value, item)
    elif is_repeated(field):
        for item in value:
            _fill(own.add(), item) if field.message_type else own.append(_scalar(field, item))
    elif field.message_type:
        _fill(own, value)
    else:
        setattr(message, field.name, _scalar(field, value))


def _scalar(field: Any, value: Any) -> Any:
    if field.enum_type and isinstance(value, str):
        return field.enum_type.values_by_name[value].number
    if field.type == FieldDescriptor.TYPE_BYTES:
        return value.encode() if isinstance(value, str) else base64.b64decode(value[_BINARY], validate=True)
    return float(value) if field.type in (FieldDescriptor.TYPE_FLOAT, FieldDescriptor.TYPE_DOUBLE) else value
