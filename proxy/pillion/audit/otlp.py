"""Records and checkpoints as OTLP log records."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from google.protobuf import json_format
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO, SEVERITY_NUMBER_WARN

from pillion.wire.headers import MediaType

PROTOBUF = "application/x-protobuf"
_VALUE_FIELDS = {str: "string_value", int: "int_value", float: "double_value"}


def encode(instance: str, entries: Iterable[Mapping[str, Any]]) -> bytes:
    """Encodes entries as an OTLP request.

    Each entry's fields become `pillion.*` attributes, and the whole of it, as JSON, the body.
    """
    request = ExportLogsServiceRequest()
    resource_logs = request.resource_logs.add()
    for key, value in (("service.name", "pillion"), ("service.instance.id", instance)):
        resource_logs.resource.attributes.add(key=key).value.string_value = value
    scope_logs = resource_logs.scope_logs.add()
    scope_logs.scope.name = "pillion.audit"
    for entry in entries:
        refused = entry.get("decision") == "refuse"
        log_record = scope_logs.log_records.add(
            time_unix_nano=round(datetime.fromisoformat(entry["time"]).timestamp() * 1000) * 10**6,
            severity_number=SEVERITY_NUMBER_WARN if refused else SEVERITY_NUMBER_INFO,
        )
        log_record.body.string_value = json.dumps(entry, ensure_ascii=False)
        if "call_id" in entry:
            log_record.attributes.add(key="log.record.uid").value.string_value = entry["hash"]
        for key, value in entry.items():
            if value is not None:
                setattr(log_record.attributes.add(key=f"pillion.{key}").value, _VALUE_FIELDS[type(value)], value)
    return request.SerializeToString()


def rejected_in(media: MediaType, body: bytes) -> int | None:
    """Reads how many records a 2xx response rejects. None if it is not OTLP's, as a sign-in page is not."""
    if media.is_markup:
        return None
    with suppress(DecodeError, json_format.ParseError, UnicodeError):
        response = ExportLogsServiceResponse()
        if body.lstrip().startswith(b"{"):
            json_format.Parse(body, response)
        elif body:
            response.ParseFromString(body)
        if media.name == PROTOBUF or not UnknownFieldSet(response):
            return response.partial_success.rejected_log_records
    return None


def is_bad_data(media: MediaType, body: bytes) -> bool:
    """Whether a 400 is a collector's own: a `google.rpc.Status`, whose field 1 is a code and field 2 a message."""
    with suppress(DecodeError):
        numbers = {each.field_number for each in UnknownFieldSet(Empty.FromString(body))}  # type: ignore[attr-defined]
        return media.name == PROTOBUF and bool(numbers) and numbers <= {1, 2, 3}
    return False
