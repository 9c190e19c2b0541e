"""Probes, metrics, and the rules in force."""

from dataclasses import asdict

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion.admin.access import operator_of
from pillion.admin.context import Context


class Status:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def alive(self, _: Request) -> Response:
        return JSONResponse({"status": "UP"})

    async def ready(self, _: Request) -> Response:
        if self._context.is_draining():
            return JSONResponse({"status": "DOWN", "reason": "draining"}, 503)
        if self._context.current().services.lasting.audit.failure:
            return JSONResponse({"status": "DOWN", "reason": "audit cannot be written"}, 503)
        return JSONResponse({"status": "UP"})

    async def metrics(self, _: Request) -> Response:
        return Response(generate_latest(self._context.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def rules(self, request: Request) -> Response:
        pipeline = self._context.current()
        operator_of(request, pipeline)
        policy = pipeline.policy
        capabilities = {
            name: {"description": rule.description, "calls": rule.summary, "roles": rule.roles, "rule": str(rule.place)}
            for name, rule in policy.capabilities.items()
        }
        return JSONResponse(
            {
                "version": policy.version,
                **asdict(self._context.rules),
                "files": policy.files,
                "agents": {name: {"roles": agent.roles} for name, agent in policy.agents.items()},
                "capabilities": capabilities,
            }
        )
