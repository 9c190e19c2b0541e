"""The admin API under /authoring."""

import asyncio
import inspect
import secrets
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from pillion.admin.access import AsciiResponse, Denied
from pillion.admin.context import Context, error_for
from pillion.admin.inputs import Input, from_query
from pillion.audit.record import timestamp_at
from pillion.authoring import assets
from pillion.authoring.desk import EDITOR, Desk, OfATeam
from pillion.authoring.edits import entries_in
from pillion.authoring.publishing import Publishing
from pillion.authoring.trials import Trials
from pillion.core.refusal import Refusal
from pillion.fleet.rule_store import RuleStore
from pillion.flows.assembly import node_types
from pillion.flows.node import Node
from pillion.flows.nodes import GROUPS
from pillion.listeners.served.catalogue import tools_for
from pillion.loading.sources import Sources
from pillion.policy.bounding import may_use
from pillion.policy.connectors import DIALECTS
from pillion.policy.json_schemas import schema_as_written
from pillion.policy.problems import InvalidFiles
from pillion.policy.rules import token_digest

_WAIT_FOR_CHECKS = 0.5


def authoring_routes(context: Context, sources: Sources, rule_store: RuleStore | None) -> ASGIApp:
    desk = Desk(context, sources.path, rule_store)
    material, publishing, trials = Material(desk), Publishing(desk), Trials(desk)
    router = Router(
        [
            Route("/assets", material.assets),
            Route("/tables", material.tables),
            Route("/tools", material.tools),
            Route("/entries", material.entries),
            Route("/nodes", material.nodes),
            Route("/store", material.store),
            Route("/token", material.token, methods=["POST"]),
            Route("/try", trials.call, methods=["POST"]),
            Route("/run", trials.run, methods=["POST"]),
            Route("/preview", publishing.preview, methods=["POST"]),
            Route("/proposals", publishing.listed),
            Route("/proposals", publishing.propose, methods=["POST"]),
            Route("/proposals/{id}", publishing.show),
            Route("/proposals/{id}/publish", publishing.publish, methods=["POST"]),
            Route("/proposals/{id}/withdraw", publishing.withdraw, methods=["POST"]),
        ]
    )

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await router(scope, receive, send)
        except InvalidFiles as invalid:
            raise Denied(422, "invalid_rules", str(invalid)) from None

    return serve


class _OfAConnector(OfATeam):
    connector: str


class _OfAnAgent(Input):
    agent: str


class Material:
    """The routes that give what a draft is made from."""

    def __init__(self, desk: Desk) -> None:
        self._desk, self._current = desk, desk.context.current

    async def assets(self, request: Request) -> Response:
        team = self._desk.team_of(await self._desk.operator(request), from_query(OfATeam, request).team)
        policy = (pipeline := self._current().of_team(team)).policy
        slots = [each for each in pipeline.hub.slots.values() if may_use(policy, each.name)]
        if checks := [slot.check() for slot in slots]:
            await asyncio.wait(checks, timeout=_WAIT_FOR_CHECKS)
        return AsciiResponse({"assets": [each for slot in slots for each in assets.assets_of(slot, policy)]})

    async def tables(self, request: Request) -> Response:
        operator, asked = await self._desk.operator(request, [EDITOR]), from_query(_OfAConnector, request)
        pipeline = self._current().of_team(self._desk.team_of(operator, asked.team))
        config = pipeline.policy.config.connectors.get(asked.connector)
        if not (config and config.type in DIALECTS and may_use(pipeline.policy, asked.connector)):
            raise Denied(404, "not_found", "There is no such database.")
        try:
            return AsciiResponse({"tables": await assets.tables_of(asked.connector, pipeline.policy, pipeline.hub)})
        except Refusal as refusal:
            raise Denied(502, refusal.code, refusal.detail) from None

    async def tools(self, request: Request) -> Response:
        operator, asked = await self._desk.operator(request, [EDITOR]), from_query(_OfAnAgent, request)
        pipeline = self._current().for_agent(asked.agent)
        if not (agent := pipeline.policy.agents.get(asked.agent)) or not operator.sees(agent):
            raise Denied(404, "not_found", "There is no such agent in the published rules.")
        tools = {
            each.rule.name: {"description": each.description, "schema": each.schema, "writes": each.rule.may_write}
            for each in await tools_for(pipeline, agent)
        }
        return AsciiResponse({"tools": tools, "may_have_a_user": agent.may_have_a_user})

    async def entries(self, request: Request) -> Response:
        operator = await self._desk.operator(request, [EDITOR])
        workspace = await self._desk.workspace(self._desk.team_of(operator, from_query(OfATeam, request).team))
        entries = await self._desk.in_turn(lambda: entries_in(workspace.files))
        listed = [
            {"section": section, "name": name, "value": each.value, "digest": each.digest}
            for (section, name), each in entries.items()
        ]
        return AsciiResponse({"entries": listed})

    async def nodes(self, request: Request) -> Response:
        await self._desk.operator(request, [EDITOR])
        try:
            types = await asyncio.to_thread(node_types, self._current().policy.config.flow_nodes)
        except ValueError as error:
            raise Denied(422, "invalid_rules", f"flow_nodes {error}") from None
        return JSONResponse({"nodes": {name: _described(node) for name, node in types.items()}})

    async def store(self, request: Request) -> Response:
        """Shows the newest versions in the rule store, and which one each sidecar runs."""
        operator, store = await self._desk.operator(request), self._desk.rule_store
        if not store:
            raise Denied(404, "not_found", "These rules are kept in files.")
        sidecars = [
            {key: each[key] for key in ("instance", "number", "version")}
            | {"seen": timestamp_at(each["seen"]), "error": error_for(operator, each["errors"])}
            for each in await store.sidecars()
        ]
        versions = [each._asdict() | {"time": timestamp_at(each.time)} for each in await store.history(10)]
        of_others = {"author": None, "note": None} if operator.team else {}
        return AsciiResponse({"sidecars": sidecars, "versions": [each | of_others for each in versions]})

    async def token(self, request: Request) -> Response:
        """Makes a token for a new agent. Only its digest goes into the rules, and Pillion keeps neither."""
        await self._desk.operator(request, [EDITOR])
        return JSONResponse({"token": (token := secrets.token_hex(24)), "token_sha256": token_digest(token)})


def _described(node: type[Node]) -> dict[str, Any]:
    return {
        "group": next((name for name, group in GROUPS.items() if node in group), "custom"),
        "description": inspect.cleandoc(node.__doc__ or "").partition("\n\n")[0],
        "branches": node.branches,
        "branches_from": node.branches_from,
        "gives": node.gives,
        "schema": schema_as_written(node),
    }
