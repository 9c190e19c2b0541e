"""Records and checkpoints as OTLP log records, and traced calls as spans."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from google.protobuf import json_format
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO, SEVERITY_NUMBER_WARN
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from pillion.wire.headers import MediaType

PROTOBUF = "application/x-protobuf"
_VALUE_FIELDS = {str: "string_value", int: "int_value", float: "double_value"}


_OF_A_SPAN = ("call_id", "task_id", "agent", "capability", "method", "url", "decision", "code", "status")

Entry = Mapping[str, Any]


class _TraceContext(NamedTuple):
    trace_id: bytes
    parent_id: bytes
    span_id: bytes
    is_sampled: bool


def as_logs(resource: Mapping[str, str], entries: Iterable[Entry]) -> bytes:
    """Encodes entries as an OTLP request.

    Each entry's fields become `pillion.*` attributes, and the whole of it, as JSON, the body.
    """
    request = ExportLogsServiceRequest()
    resource_logs = request.resource_logs.add()
    _set(resource_logs.resource.attributes, resource)
    scope_logs = resource_logs.scope_logs.add()
    scope_logs.scope.name = "pillion.audit"
    for entry in entries:
        refused = entry.get("decision") == "refuse"
        log_record = scope_logs.log_records.add(
            time_unix_nano=_nanoseconds(entry),
            severity_number=SEVERITY_NUMBER_WARN if refused else SEVERITY_NUMBER_INFO,
        )
        log_record.body.string_value = json.dumps(entry, ensure_ascii=False)
        if "call_id" in entry:
            log_record.attributes.add(key="log.record.uid").value.string_value = entry["hash"]
        if context := _trace_context(entry):
            log_record.trace_id, log_record.span_id = context.trace_id, context.span_id
        _set(log_record.attributes, {f"pillion.{key}": value for key, value in entry.items()})
    return request.SerializeToString()


def as_spans(resource: Mapping[str, str], entries: Iterable[Entry]) -> bytes:
    """Encodes the calls that were part of a sampled trace. It is empty if there are none."""
    request = ExportTraceServiceRequest()
    resource_spans = request.resource_spans.add()
    _set(resource_spans.resource.attributes, resource)
    scope_spans = resource_spans.scope_spans.add()
    scope_spans.scope.name = "pillion"
    for entry in entries:
        if entry["event"] == "call" and (context := _trace_context(entry)) and context.is_sampled:
            span = scope_spans.spans.add(
                trace_id=context.trace_id,
                span_id=context.span_id,
                parent_span_id=context.parent_id,
                name=entry["capability"] or entry["method"],
                kind=Span.SPAN_KIND_SERVER,
                start_time_unix_nano=_nanoseconds(entry) - round(entry["duration_ms"] * 10**6),
                end_time_unix_nano=_nanoseconds(entry),
            )
            _set(span.attributes, {f"pillion.{key}": entry[key] for key in _OF_A_SPAN})
            if entry["code"] or entry["status"] >= 500:
                span.status.code, span.status.message = Status.STATUS_CODE_ERROR, entry["code"] or ""
    return request.SerializeToString() if scope_spans.spans else b""


def _trace_context(entry: Entry) -> _TraceContext | None:
    if not (traceparent := json.loads(entry.get("notes") or "{}").get("traceparent")):
        return None
    _, trace_id, parent_id, flags = map(bytes.fromhex, traceparent.split("-"))
    return _TraceContext(trace_id, parent_id, bytes.fromhex(entry["call_id"][-16:]), bool(flags[0] & 1))


def _nanoseconds(entry: Entry) -> int:
    return round(datetime.fromisoformat(entry["time"]).timestamp() * 1000) * 10**6


def _set(attributes: Any, values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        if value is not None:
            setattr(attributes.add(key=key).value, _VALUE_FIELDS[type(value)], value)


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
