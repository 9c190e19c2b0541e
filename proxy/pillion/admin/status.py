"""Probes, metrics, and the rules in force."""

from contextlib import suppress

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion.admin.access import Denied, operator_of, policies_for, shown_name
from pillion.admin.context import Context, error_for
from pillion.admin.inputs import Input, from_query
from pillion.admin.tasks import waiting_for
from pillion.audit.record import timestamp
from pillion.policy.files import folder_of
from pillion.policy.policy import Policy
from pillion.policy.rules import Operator
from pillion.storage.files import StoreError


class _Source(Input):
    at: str
    version: str | None = None


class Status:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def alive(self, _: Request) -> Response:
        return JSONResponse({"status": "UP"})

    async def ready(self, _: Request) -> Response:
        if self._context.is_draining():
            return JSONResponse({"status": "DOWN", "reason": "draining"}, 503)
        if self._context.current().state.audit.failure:
            return JSONResponse({"status": "DOWN", "reason": "audit cannot be written"}, 503)
        return JSONResponse({"status": "UP"})

    async def metrics(self, _: Request) -> Response:
        return Response(generate_latest(self._context.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def overview(self, request: Request) -> Response:
        """Returns the little that every page of the console shows."""
        operator = await operator_of(request, pipeline := self._context.current())
        policy, waiting = pipeline.policy, {}
        with suppress(StoreError):
            waiting = await waiting_for(operator, pipeline)
        about = {"instance": policy.config.instance, "version": policy.version, "time": timestamp()}
        error = error_for(operator, self._context.rules.errors)
        teams = [each.team for each in policies_for(operator, policy) if each.team]
        return JSONResponse(
            about | waiting | {"error": error, "monitored": _monitored(policy, operator), "teams": teams}
        )

    async def rules(self, request: Request) -> Response:
        operator = await operator_of(request, pipeline := self._context.current())
        policy, state = pipeline.policy, self._context.rules
        visible = policies_for(operator, policy)
        capabilities = {
            shown_name(rule, operator): {
                "description": rule.description,
                "calls": rule.summary,
                "roles": rule.roles,
                "rule": str(rule.place),
                "mode": rule.mode,
                "effect": "write" if rule.may_write else "read",
                "held": bool(rule.may_write and rule.approval),
            }
            for each in visible
            for rule in each.capabilities.values()
        }
        teams = {each.team: {"error": state.errors.get(each.team)} for each in visible if each.team}
        return JSONResponse(
            {
                "version": policy.version,
                "instance": policy.config.instance,
                "loaded_at": state.loaded_at,
                "error": error_for(operator, state.errors),
                "restart_needed": state.restart_needed,
                "files": [file.name for each in visible for file in each.files],
                "monitored": _monitored(policy, operator),
                "agents": {name: {"roles": it.roles} for each in visible for name, it in each.agents.items()},
                "capabilities": capabilities,
                "teams": teams,
                "rule_store": policy.config.rule_store,
            }
        )

    async def flows(self, request: Request) -> Response:
        operator = await operator_of(request, pipeline := self._context.current())
        flows = [
            {
                "name": shown_name(rule, operator),
                "description": rule.description,
                "model": rule.model,
                "nodes": pipeline.of_team(each.team).flows[name].outline(),
            }
            for each in policies_for(operator, pipeline.policy)
            for name, rule in each.flows.items()
        ]
        return JSONResponse({"flows": flows})

    async def source(self, request: Request) -> Response:
        """Returns the YAML of an entry that can decide a call, as it stands or as it stood in a version."""
        operator = await operator_of(request, pipeline := self._context.current())
        asked = from_query(_Source, request)
        is_visible = operator.team in ("", folder_of(asked.at))
        version = asked.version or pipeline.policy.version
        for rules in await pipeline.state.archive.find(version) if is_visible else ():
            if (text := rules.text_at(asked.at)) is not None:
                return JSONResponse({"version": version, "text": text, "in_force": version == pipeline.policy.version})
        raise Denied(404, "not_found", "No rule stands there, or that version of the rules was not kept.")


def _monitored(policy: Policy, operator: Operator) -> list[str]:
    return [it.name for each in policies_for(operator, policy) for it in each.monitored]
