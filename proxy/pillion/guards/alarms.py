"""Shows each finished call to the alerts on its agent, and acts on those that it sets off."""

import logging
from contextlib import suppress

from pillion.alerts.windows import CallSummary
from pillion.call import Call, Trail
from pillion.guards.monitoring import WOULD_REFUSE
from pillion.guards.stateful import Services
from pillion.policy.alerts import Alert, Metric
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.storage.files import StoreError

_NOT_THE_AGENTS_DOING = (Code.APPROVAL_PENDING, Code.OVERLOADED, Code.CIRCUIT_OPEN, Code.STORE_UNAVAILABLE)

logger = logging.getLogger(__name__)


class Alarms:
    def __init__(self, policy: Policy, services: Services) -> None:
        self._policy, self._services, self._lasting = policy, services, services.lasting

    async def observe(self, call: Call, status: int | None, refusal: Refusal | None) -> None:
        trail, agent = call.trail, call.trail.agent
        is_already_curbed = "throttled" in trail.notes or (refusal and refusal.code is Code.AGENT_DEGRADED)
        if not agent or is_already_curbed or call.is_a_task:
            return
        failed = bool(refusal.blames_upstream if refusal else (status or 0) >= 400 or "tool_error" in trail.notes)
        refused = bool(refusal and not failed and refusal.code not in _NOT_THE_AGENTS_DOING)
        arguments = call.body if (call.is_served or call.rpc) and isinstance(call.body, bytes) else None
        names: dict[Metric, object] = {
            Metric.CAPABILITIES: trail.capability,
            Metric.HOSTS: trail.notes.get("connector") if call.is_served else call.url.authority,
            Metric.RESOURCES: (str(call.url), str(call.rpc), arguments),
        }
        summary = CallSummary(
            failed, refused or trail.notes.get(WOULD_REFUSE) not in (None, *_NOT_THE_AGENTS_DOING), names
        )
        for alert in self._policy.alerts.values():
            is_watched = (
                agent in alert.agents
                or any(role in trail.roles for role in alert.roles)
                or not (alert.agents or alert.roles)
            )
            if is_watched and (measure := self._lasting.windows.passed(alert, agent, summary)):
                await self._fire(alert, agent, measure)

    async def _fire(self, alert: Alert, agent: str, measure: float) -> None:
        degradations, by = self._lasting.degradations, f"alert:{alert.name}"
        degrade = alert.degrade
        text = f"{agent} set off {alert.name}: {alert.metric} reached {measure:.4g} in {alert.window:g} s"
        text += f"; it is degraded to {degrade.to} for {degrade.lasts:g} s" if degrade else ""
        logger.warning("an alert fired", extra={"alert": alert.name, "agent": agent, "detail": text})
        self._lasting.metrics.alerts.labels(alert.name, agent).inc()
        self._services.notices.of_alert(alert.name, agent, text, degrade.to if degrade else "", alert.notify)
        with suppress(StoreError):
            if degrade:
                await degradations.impose(agent, degrade.to, degrade.lasts, degrade.qps, by)
            await self._services.recorder.operator(by, "alert", Trail(agent=agent), allowed=True, note=text)
