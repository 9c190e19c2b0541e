"""Lists agents with their capabilities, and lets an operator degrade or restore one."""

from datetime import UTC, datetime
from typing import Any

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion.admin.access import RESPONDERS, Denied, operator_of, require_role
from pillion.admin.context import Context
from pillion.admin.inputs import Noted, from_body
from pillion.audit.record import timestamp
from pillion.core.call import AuditDraft
from pillion.pipeline import Pipeline
from pillion.policy.alerts import Level
from pillion.policy.schema import Duration


class _Degrade(Noted):
    to: Level
    lasts: Duration = Field(3600, alias="for")
    qps: float = Field(1, ge=0.001, le=1e6)


class Agents:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def listed(self, request: Request) -> Response:
        operator = await operator_of(request, pipeline := self._context.current())
        known = dict.fromkeys([*pipeline.policy.all_agents, *pipeline.degradations.by_agent])
        names = (name for name in known if operator.sees(pipeline.policy.all_agents.get(name)))
        return JSONResponse({"agents": [_view(name, pipeline) for name in names]})

    async def degrade(self, request: Request) -> Response:
        await operator_of(request, pipeline := self._context.current())
        asked = await from_body(_Degrade, request)
        agent, operator = await _cleared(request, pipeline, f"degrade to {asked.to}", asked.note)
        await pipeline.degradations.impose(agent, asked.to, min(asked.lasts, 3e8), asked.qps, operator)
        return JSONResponse(_view(agent, pipeline))

    async def restore(self, request: Request) -> Response:
        await operator_of(request, pipeline := self._context.current())
        agent, operator = await _cleared(request, pipeline, "restore", (await from_body(Noted, request)).note)
        pipeline.state.windows.forget(agent)
        await pipeline.degradations.lift(agent, operator)
        return JSONResponse(_view(agent, pipeline))


async def _cleared(request: Request, pipeline: Pipeline, action: str, note: str) -> tuple[str, str]:
    operator = await operator_of(request, pipeline)
    agent, recorder = request.path_params["name"], pipeline.recorder
    if not (pipeline.identities.may_be_an_agent(agent) and operator.sees(pipeline.policy.all_agents.get(agent))):
        raise Denied(404, "not_found", "There is no such agent.")
    try:
        require_role(operator, RESPONDERS)
    except Denied as denied:
        await recorder.operator(operator.name, action, AuditDraft(agent=agent), allowed=False, note=denied.detail)
        raise
    await recorder.operator(operator.name, action, AuditDraft(agent=agent), allowed=True, note=note)
    return agent, operator.name


def _view(name: str, pipeline: Pipeline) -> dict[str, Any]:
    policy = pipeline.policy.for_agent(name)
    agent, entry = policy.agents.get(name), pipeline.degradations.of(name)
    return {
        "name": name,
        "team": policy.team or None,
        "roles": agent.roles if agent else [],
        "mode": agent.mode if agent else "enforce",
        "capabilities": [rule.name for rule in policy.held_by(agent)] if agent else [],
        "degraded": entry
        and {"to": entry.to, "until": timestamp(datetime.fromtimestamp(entry.until, UTC)), "by": entry.by},
    }
