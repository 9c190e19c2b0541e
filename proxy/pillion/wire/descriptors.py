"""The methods of a gRPC server, from a descriptor set or by reflection. It is imported with the first gRPC call."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from google.protobuf import duration_pb2, empty_pb2, message_factory, struct_pb2, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import StringValue

from pillion.wire.errors import Unreadable

REFLECTION_METHODS = tuple(
    f"/grpc.reflection.{each}.ServerReflection/ServerReflectionInfo" for each in ("v1", "v1alpha")
)
# The numbers of the fields of reflection's messages, which are too few to be worth their descriptors.
_BY_FILE_NAME, _BY_SYMBOL, _LIST_SERVICES, _FILES, _SERVICES = 3, 4, 7, 4, 6
_MAX_FILES = 500
_WELL_KNOWN = [each.DESCRIPTOR for each in (duration_pb2, empty_pb2, struct_pb2, timestamp_pb2, wrappers_pb2)]

Reflect = Callable[[bytes], Awaitable[bytes]]  # sends one request to the reflection service, and gives its response


class GrpcMethod(NamedTuple):
    request: Any  # the class of its message
    response: Any
    streams_requests: bool
    streams_responses: bool
    descriptor_set: bytes  # that it came from


class Descriptors:
    def __init__(self, descriptor_set: bytes) -> None:
        self._serialized, self.pool = descriptor_set, DescriptorPool()
        try:
            files = {each.name: each for each in FileDescriptorSet.FromString(descriptor_set).file}
            order = TopologicalSorter({name: each.dependency for name, each in files.items()}).static_order()
            added = [self.pool.AddSerializedFile(files[name].SerializeToString()) for name in order]
            for each in _WELL_KNOWN:  # an `Any` may hold one of their types without importing it
                if each.name not in files:
                    self.pool.AddSerializedFile(each.serialized_pb)
        except (DecodeError, TypeError, ValueError, KeyError):
            raise Unreadable("its descriptors are damaged, or lack a file that they import") from None
        services = (service for file in added for service in file.services_by_name.values())
        self.methods = {f"{service.full_name}/{each.name}": each for service in services for each in service.methods}

    def has_message(self, name: str) -> bool:
        with suppress(KeyError):
            return bool(self.pool.FindMessageTypeByName(name))
        return False

    def method(self, name: str) -> GrpcMethod | None:
        if not (found := self.methods.get(name)):
            return None
        request, response = map(message_factory.GetMessageClass, (found.input_type, found.output_type))
        return GrpcMethod(request, response, found.client_streaming, found.server_streaming, self._serialized)


async def services_by_reflection(reflect: Reflect) -> list[str]:
    listed = _inside(await reflect(_request(_LIST_SERVICES, "*")), _SERVICES, 1, 1)
    return [name for each in listed if not (name := each.decode(errors="replace")).startswith("grpc.reflection.")]


async def by_reflection(reflect: Reflect, symbols: list[str]) -> Descriptors:
    files, asked = dict[str, FileDescriptorProto](), set[bytes]()
    wanted = [_request(_BY_SYMBOL, each) for each in symbols]
    while wanted and len(asked) < _MAX_FILES:
        asked.add(request := wanted.pop())
        try:
            found = map(FileDescriptorProto.FromString, _inside(await reflect(request), _FILES, 1))
            files |= {each.name: each for each in found}
        except DecodeError:
            raise Unreadable("its reflection service gave no descriptor") from None
        missing = {name for each in files.values() for name in each.dependency} - files.keys()
        wanted = wanted or list({_request(_BY_FILE_NAME, name) for name in missing} - asked)[:1]
    return Descriptors(FileDescriptorSet(file=files.values()).SerializeToString())


def _request(field: int, text: str) -> bytes:
    return bytes([field << 3 | 2]) + StringValue(value=text or " ").SerializeToString()[1:]


def _inside(message: bytes, *path: int) -> list[bytes]:
    """Takes the values at a path of field numbers."""
    found = [message]
    try:
        for number in path:
            fields: list[Any] = [field for each in found for field in UnknownFieldSet(Empty.FromString(each))]  # type: ignore[attr-defined]
            found = [each.data for each in fields if each.field_number == number and isinstance(each.data, bytes)]
    except DecodeError:
        raise Unreadable("its reflection service gave no valid response") from None
    return found
