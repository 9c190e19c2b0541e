"""Records and checkpoints as OTLP log records."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO, SEVERITY_NUMBER_WARN

_VALUE_FIELDS = {str: "string_value", int: "int_value", float: "double_value"}


def encode(instance: str, entries: Iterable[Mapping[str, Any]]) -> bytes:
    """Each entry's fields become `pillion.*` attributes, and the whole of it, as JSON, the body."""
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
        for key, value in entry.items():
            if value is not None:
                setattr(log_record.attributes.add(key=f"pillion.{key}").value, _VALUE_FIELDS[type(value)], value)
    return request.SerializeToString()


def rejected_in(answer: bytes) -> int:
    try:
        return ExportLogsServiceResponse.FromString(answer).partial_success.rejected_log_records
    except DecodeError:
        return 0
