"""A task as operators see it."""

import base64
import hashlib
import json
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from pillion.admin.decisions import approvals_needed, is_held_up
from pillion.audit.record import timestamp_at
from pillion.core.operation import Operation
from pillion.masking.fields import Fields
from pillion.pipeline import Pipeline
from pillion.tasks.holds import HoldContext
from pillion.tasks.summaries import TaskSummary, leaves
from pillion.tasks.task import State, Task
from pillion.wire import exact_json
from pillion.wire.codings import decoded
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, MediaType, parameter
from pillion.wire.multipart import Multipart, Part
from pillion.wire.text import as_text

_SHOWN = ("state", "reason", "agent", "capability", "method", "url", "status", "attempts", "decided_by", "note")
_TIMES = ("created", "sent", "ended", "approve_by")
_LONGEST_PART = 100_000
_CREDENTIALS = Fields(credentials=True)


def task_view(task: Task, pipeline: Pipeline) -> dict[str, Any]:
    times = {name: (at := getattr(task, name)) and timestamp_at(at) for name in _TIMES}
    approvers, summary = task.approvers.split(), TaskSummary.unpacked(task.summary)
    return {
        "task_id": task.id,
        **{name: getattr(task, name) for name in _SHOWN},
        "conversation": task.conversation,
        "user": task.end_user,
        "error": task.error and json.loads(task.error),
        "key_arguments": summary.arguments,
        "reasons": summary.reasons,
        "agent_degraded": task.state is State.PENDING and is_held_up(task, pipeline),
        "approvers": approvers,
        "approvals_missing": max(approvals_needed(task, pipeline) - len(approvers), 1) * task.awaits_approval,
        **times,
    }


def hold_view(held: HoldContext, pipeline: Pipeline, *, whole: bool) -> dict[str, Any]:
    """Shows why a call was held. Its facts, the user's words and the values in doubt are masked unless `whole`."""
    redactor = pipeline.recorder.redactor
    text = str if whole else redactor.text

    def masked(fact: Any) -> Any:
        shown = redactor.body(Headers({"content-type": "application/json"}), json.dumps(fact).encode())
        return json.loads(shown) if exact_json.is_json(shown) else shown

    return {
        "reasons": held.reasons,
        "facts": held.facts if whole else {name: masked(fact) for name, fact in held.facts.items()},
        "said": list(map(text, held.said)),
        "labels": held.labels,
        "untrusted": [
            {
                "value": text(each["value"]),
                "first_seen": (at := each["first_seen"]) and at | {"time": timestamp_at(at["time"])},
            }
            for each in held.untrusted
        ],
    }


def request_view(call: Operation, pipeline: Pipeline, *, whole: bool) -> dict[str, Any]:
    assert isinstance(call.body, bytes)
    redactor = pipeline.recorder.redactor
    if not whole:
        return {
            "method": call.target.method,
            "url": redactor.place_of(call),
            "body": redactor.body(call.headers, call.body),
        }
    headers = [(name, "[REDACTED]" if _CREDENTIALS.cover([name]) else value) for name, value in call.headers.items()]
    view: dict[str, Any] = {
        "method": call.target.method,
        "url": f"{call.target}#{call.detail}" if call.detail else str(call.target),
        "headers": headers,
    }
    try:
        content = decoded(call.headers, call.body, pipeline.policy.config.max_body)
        if (media := MediaType.of(call.headers)).is_multipart:
            parts = list(map(_part_view, Multipart.parse(content, media).parts))
            return view | {"parts": parts, "arguments": _arguments(call, "")}
        text = as_text(content)
        return view | {"body": text, "arguments": _arguments(call, text)}
    except Unreadable:
        return view | {"body_base64": base64.b64encode(call.body).decode()}


def _arguments(call: Operation, text: str) -> list[tuple[str, str]]:
    """Formats the arguments as JSON text. A browser's own JSON would round long numbers and drop a repeated key."""
    pairs = parse_qsl(call.query or "", keep_blank_values=True)
    with suppress(Unreadable, RecursionError):
        return [*pairs, *leaves(exact_json.loads(text))]
    if MediaType.of(call.headers).is_form:
        return pairs + parse_qsl(text, keep_blank_values=True)
    return [*pairs, ("(the body)", text)] if text else pairs


def _part_view(part: Part) -> dict[str, Any]:
    view = {
        "name": part.name,
        "filename": parameter(part.headers.get("content-disposition", ""), "filename"),
        "type": part.headers.get("content-type"),
        "bytes": len(part.content),
        "sha256": hashlib.sha256(part.content).hexdigest(),
    }
    with suppress(Unreadable):
        text = as_text(part.plain_content())
        view |= {} if "\0" in text else {"text": text[:_LONGEST_PART], "is_cut": len(text) > _LONGEST_PART}
    return view
