"""Turns calls and operators' actions into records, under one version of the rules."""

import json
import time
from collections.abc import Awaitable

from pillion.audit.log import AuditLog
from pillion.audit.record import Event, Record, timestamp
from pillion.audit.redaction import Redactor
from pillion.core.call import AuditDraft, Call
from pillion.core.refusal import Refusal
from pillion.policy.policy import Policy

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
        draft, operation = call.audit, call.operation
        body = operation.body if isinstance(operation.body, bytes) else draft.body
        unshown = STREAMED if body is None else None
        refused = refusal is not None and status is None  # a stream that was cut had been allowed
        return self.log.append(
            Record(
                time=timestamp(),
                instance=self._instance,
                event=event.value,
                call_id=draft.call_id,
                task_id=draft.task_id,
                agent=draft.agent,
                capability=draft.capability,
                method=operation.target.method,
                url=self.redactor.place_of(operation),
                decision="refuse" if refused else "allow",
                code=refusal.code.value if refusal else None,
                status=status or (refusal.status if refusal else None),
                duration_ms=round((time.perf_counter() - draft.started) * 1000, 2),
                request=self.redactor.body(operation.headers, body) if body else unshown,
                rules_version=self._policy.version,
                rule=draft.rule,
                detail=self.redactor.text(refusal.detail) if refusal else None,
                notes=json.dumps(draft.notes) if draft.notes else None,
                conversation=draft.conversation,
                user=draft.user,
            )
        )

    def operator(
        self, operator: str, action: str, about: AuditDraft, *, allowed: bool, note: str = ""
    ) -> Awaitable[None]:
        """Records an operator's action. Whatever `about` has in its notes must already be masked."""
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
                notes=json.dumps({"action": action, **about.notes}),
                conversation=about.conversation,
                user=about.user,
            )
        )
