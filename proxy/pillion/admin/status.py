"""Probes, metrics, and the rules in force."""

from contextlib import suppress
from dataclasses import asdict

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion.admin.access import Denied, operator_of
from pillion.admin.context import Context
from pillion.admin.inputs import Input, from_query
from pillion.admin.tasks import waiting_for
from pillion.audit.record import timestamp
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
        monitored = [each.name for each in policy.monitored if operator.sees(each)]
        return JSONResponse(about | waiting | {"error": self._context.rules.error, "monitored": monitored})

    async def rules(self, request: Request) -> Response:
        operator = await operator_of(request, pipeline := self._context.current())
        policy = pipeline.policy
        capabilities = {
            name: {"description": rule.description, "calls": rule.summary, "roles": rule.roles, "rule": str(rule.place)}
            | {
                "mode": rule.mode,
                "effect": "write" if rule.may_write else "read",
                "held": bool(rule.may_write and rule.approval),
            }
            for name, rule in policy.capabilities.items()
            if operator.sees(rule)
        }
        return JSONResponse(
            {
                "version": policy.version,
                "instance": policy.config.instance,
                **asdict(self._context.rules),
                "files": [file.name for file in policy.files],
                "monitored": [each.name for each in policy.monitored if operator.sees(each)],
                "agents": {name: {"roles": each.roles} for name, each in policy.agents.items() if operator.sees(each)},
                "capabilities": capabilities,
            }
        )

    async def flows(self, request: Request) -> Response:
        operator = await operator_of(request, pipeline := self._context.current())
        flows = [
            {
                "name": name,
                "description": rule.description,
                "model": rule.model,
                "nodes": pipeline.flows[name].outline(),
            }
            for name, rule in pipeline.policy.flows.items()
            if operator.sees(rule)
        ]
        return JSONResponse({"flows": flows})

    async def source(self, request: Request) -> Response:
        """Returns the YAML of an entry that can decide a call, as it stands or as it stood in a version."""
        await operator_of(request, pipeline := self._context.current())
        asked = from_query(_Source, request)
        version = asked.version or pipeline.policy.version
        for rules in await pipeline.state.archive.find(version):
            if (text := rules.text_at(asked.at)) is not None:
                return JSONResponse({"version": version, "text": text, "in_force": version == pipeline.policy.version})
        raise Denied(404, "not_found", "No rule stands there, or that version of the rules was not kept.")
