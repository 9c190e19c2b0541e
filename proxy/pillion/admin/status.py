"""Probes, metrics, and the rules in force."""

from dataclasses import asdict
from itertools import takewhile
from textwrap import dedent

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion.admin.access import Denied, operator_of
from pillion.admin.context import Context
from pillion.core.call import AuditDraft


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

    async def rules(self, request: Request) -> Response:
        pipeline = self._context.current()
        await operator_of(request, pipeline)
        policy = pipeline.policy
        capabilities = {
            name: {"description": rule.description, "calls": rule.summary, "roles": rule.roles, "rule": str(rule.place)}
            | {
                "mode": rule.mode,
                "effect": "write" if rule.may_write else "read",
                "held": bool(rule.may_write and rule.approval),
            }
            for name, rule in policy.capabilities.items()
        }
        return JSONResponse(
            {
                "version": policy.version,
                "instance": policy.config.instance,
                **asdict(self._context.rules),
                "files": [file.name for file in policy.files],
                "monitored": [each.name for each in policy.monitored],
                "agents": {name: {"roles": agent.roles} for name, agent in policy.agents.items()},
                "capabilities": capabilities,
            }
        )

    async def flows(self, request: Request) -> Response:
        await operator_of(request, pipeline := self._context.current())
        flows = [
            {
                "name": name,
                "description": rule.description,
                "model": rule.model,
                "nodes": pipeline.flows[name].outline(),
            }
            for name, rule in pipeline.policy.flows.items()
        ]
        return JSONResponse({"flows": flows})

    async def source(self, request: Request) -> Response:
        """Returns the YAML of a capability or a deny rule. Entries of agents and operators are never shown."""
        await operator_of(request, pipeline := self._context.current())
        policy, at = pipeline.policy, request.query_params.get("at")
        place = next(
            (each.place for each in (*policy.capabilities.values(), *policy.deny) if str(each.place) == at), None
        )
        if not place:
            raise Denied(404, "not_found", "No rule in force stands there.")
        content = next(file.content for file in policy.files if file.name == place.file)
        first, *rest = content.decode("utf-8-sig", "replace").splitlines()[place.line - 1 :] or [""]
        indent = len(first) - len(first.lstrip())
        text = dedent("\n".join([first, *takewhile(lambda line: not line[: indent + 1].strip(), rest)])).strip()
        return JSONResponse({"version": policy.version, "text": text if "token_sha256" not in text else ""})

    async def sign_in(self, request: Request) -> Response:
        operator = await operator_of(request, pipeline := self._context.current())
        await pipeline.recorder.operator(operator.name, "sign in", AuditDraft(), allowed=True)
        return JSONResponse({"name": operator.name, "roles": operator.roles})
