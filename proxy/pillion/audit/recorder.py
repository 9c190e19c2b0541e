"""Turns calls and operators' actions into records, under one version of the rules."""

import json
import time
from collections.abc import Awaitable

from pillion.audit.log import AuditLog
from pillion.audit.record import Event, Record, timestamp
from pillion.audit.redaction import Redactor
from pillion.call import Call, Trail
from pillion.policy.policy import Policy
from pillion.refusal import Refusal

STREAMED = "[not kept: it streamed through]"


class Recorder:
    def __init__(self, log: AuditLog, policy: Policy) -> None:
        self.log = log
        self._policy = policy
        self._instance = policy.config.instance + log.instance_suffix
        masks = [mask for capability in policy.capabilities.values() for mask in capability.masks]
        patterns = {mask.patterns[name]: found for mask in masks for name, found in mask.detectors.items()}
        # Every rule's fields, not only the deciding one's: a refused call has no capability, and holds the same data.
        self.redactor = Redactor({field for mask in masks for field in mask.fields}, patterns.values())

    def call(
        self, event: Event, call: Call, status: int | None = None, refusal: Refusal | None = None
    ) -> Awaitable[None]:
        trail = call.trail
        body = call.body if isinstance(call.body, bytes) else trail.body
        unshown = STREAMED if body is None else None
        refused = refusal is not None and status is None  # a stream that was cut had been allowed
        return self.log.append(
            Record(
                time=timestamp(),
                instance=self._instance,
                event=event.value,
                call_id=trail.call_id,
                task_id=trail.task_id,
                agent=trail.agent,
                capability=trail.capability,
                method=call.method,
                url=self.redactor.place_of(call),
                decision="refuse" if refused else "allow",
                code=refusal.code.value if refusal else None,
                status=status or (refusal.status if refusal else None),
                duration_ms=round((time.perf_counter() - trail.started) * 1000, 2),
                request=self.redactor.body(call.headers, body) if body else unshown,
                rules_version=self._policy.version,
                rule=trail.rule,
                detail=self.redactor.text(refusal.detail) if refusal else None,
                notes=json.dumps(trail.notes) if trail.notes else None,
            )
        )

    def operator(self, operator: str, action: str, about: Trail, *, allowed: bool, note: str = "") -> Awaitable[None]:
        return self.log.append(
            Record(
                time=timestamp(),
                instance=self._instance,
                event=Event.OPERATOR.value,
                call_id=about.call_id,
                task_id=about.task_id,
                agent=about.agent,
                operator=operator,
                capability=about.capability,
                decision="allow" if allowed else "refuse",
                rules_version=self._policy.version,
                detail=self.redactor.text(note) or None,
                notes=json.dumps({"action": action}),
            )
        )
