"""Shows each finished call to the alerts on its agent, and acts on those that it sets off."""

import logging
from contextlib import suppress
from dataclasses import dataclass

from pillion.alerts.degradations import Degradations
from pillion.alerts.notifications import Notifications
from pillion.alerts.windows import CallSummary, Windows
from pillion.audit.recorder import Recorder
from pillion.core.call import AuditDraft, Call
from pillion.core.refusal import Code, Refusal
from pillion.core.target import NamedTarget
from pillion.metrics import CallMetrics
from pillion.policy.alerts import Alert, Metric
from pillion.policy.policy import Policy
from pillion.stages.stage import WOULD_REFUSE
from pillion.storage.files import StoreError

_NOT_THE_AGENTS_DOING = (Code.APPROVAL_PENDING, Code.OVERLOADED, Code.CIRCUIT_OPEN, Code.STORE_UNAVAILABLE)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Alarms:
    _policy: Policy
    _windows: Windows
    _degradations: Degradations
    _metrics: CallMetrics
    _notifications: Notifications
    _recorder: Recorder

    async def observe(self, call: Call, status: int | None, refusal: Refusal | None) -> None:
        draft, agent = call.audit, call.audit.agent
        is_already_curbed = "throttled" in draft.notes or (refusal and refusal.code is Code.AGENT_DEGRADED)
        if not agent or is_already_curbed or call.task or "fact" in draft.notes:
            return
        failed = bool(refusal.blames_upstream if refusal else (status or 0) >= 400 or "tool_error" in draft.notes)
        refused = bool(refusal and not failed and refusal.code not in _NOT_THE_AGENTS_DOING)
        operation, target = call.operation, call.operation.target
        arguments = operation.body if operation.is_tool_call else None
        names: dict[Metric, object] = {
            Metric.CAPABILITIES: draft.capability,
            Metric.HOSTS: draft.notes.get("connector") if isinstance(target, NamedTarget) else target.host,
            Metric.RESOURCES: (str(target), operation.detail, arguments),
        }
        summary = CallSummary(
            failed, refused or draft.notes.get(WOULD_REFUSE) not in (None, *_NOT_THE_AGENTS_DOING), names
        )
        for alert in self._policy.alerts.values():
            is_watched = (
                agent in alert.agents
                or any(role in draft.roles for role in alert.roles)
                or not (alert.agents or alert.roles)
            )
            if is_watched and (measure := self._windows.passed(alert, agent, summary)):
                await self._fire(alert, agent, measure)

    async def _fire(self, alert: Alert, agent: str, measure: float) -> None:
        degradations, by = self._degradations, f"alert:{alert.name}"
        degrade = alert.degrade
        text = f"{agent} set off {alert.name}: {alert.metric} reached {measure:.4g} in {alert.window:g} s"
        text += f"; it is degraded to {degrade.to} for {degrade.lasts:g} s" if degrade else ""
        logger.warning("an alert fired", extra={"alert": alert.name, "agent": agent, "detail": text})
        self._metrics.alerts.labels(alert.name, agent).inc()
        self._notifications.of_alert(alert.name, agent, text, degrade.to if degrade else "", alert.notify)
        with suppress(StoreError):
            if degrade:
                await degradations.impose(agent, degrade.to, degrade.lasts, degrade.qps, by)
            about = AuditDraft(agent=agent, notes={"description": alert.description, "window": alert.window})
            await self._recorder.operator(by, "alert", about, allowed=True, note=text)
