"""Lets an editor call a tool, or run a draft of a flow, as an agent and under that agent's published rules.

One operator's draft is not yet agreed, so no capability and no grant of it is used.
"""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Callable
from typing import Any

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from pillion.admin.access import Denied
from pillion.admin.decisions import trial_conversation
from pillion.admin.inputs import Input, from_body
from pillion.authoring.desk import EDITOR, Desk
from pillion.authoring.workspace import Workspace
from pillion.core.call import AuditDraft, Call, CallOptions
from pillion.core.caller import ConversationId, EndUser, Principal
from pillion.core.operation import Effect
from pillion.core.refusal import Refusal
from pillion.drafts.writing import inline
from pillion.flows.running import Assembled
from pillion.identity.assertions import is_an_id
from pillion.listeners.served.invoking import invoke
from pillion.loading.loader import flows_of
from pillion.loading.teams import Part
from pillion.pipeline import Pipeline
from pillion.policy.files import File
from pillion.policy.rules import Operator
from pillion.policy.schema import Name
from pillion.protocols.served import ServedCall
from pillion.wire import exact_json


class _Trial(Input):
    agent: str
    name: Name  # of the capability or the flow
    args: dict[str, Any] = Field(default_factory=dict)
    user: str | None = None


class _DraftRun(_Trial):
    flow: dict[str, Any]


class Trials:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk

    async def call(self, request: Request) -> Response:
        operator, trial = await self._desk.operator(request, [EDITOR]), await from_body(_Trial, request)
        pipeline, call = await self._begun(operator, trial, "try")
        outcome = await asyncio.shield(pipeline.ledger.in_background(_outcome(pipeline, call, trial.name, trial.args)))
        return Response(exact_json.dumps(outcome).encode(errors="replace"), media_type="application/json")

    async def run(self, request: Request) -> Response:
        """Streams a line of JSON as each node begins and ends, and then one with the outcome."""
        operator, trial = await self._desk.operator(request, [EDITOR]), await from_body(_DraftRun, request)
        published, call = await self._begun(operator, trial, "try a draft")
        workspace, events = await self._desk.workspace(published.policy.team), asyncio.Queue[dict[str, Any]]()
        name, watcher = f"{trial.name[:120]}.draft", events.put_nowait
        pipeline = await self._desk.in_turn(lambda: _with_the_draft(published, workspace, name, trial, watcher))

        async def to_the_end() -> None:
            watcher(await _outcome(pipeline, call, name, trial.args))

        async def lines() -> AsyncIterator[bytes]:
            pipeline.ledger.in_background(to_the_end())
            event: dict[str, Any] = {}
            while "call_id" not in event:
                yield exact_json.dumps(event := await events.get()).encode(errors="replace") + b"\n"

        return StreamingResponse(lines(), media_type="application/jsonl")

    async def _begun(self, operator: Operator, trial: _Trial, action: str) -> tuple[Pipeline, Call]:
        pipeline = self._desk.context.current().for_agent(trial.agent)
        if not (agent := pipeline.policy.agents.get(trial.agent)) or not operator.sees(agent):
            raise Denied(404, "not_found", "There is no such agent in the published rules.")
        if trial.user and not (agent.may_have_a_user and is_an_id(trial.user)):
            raise Denied(400, "bad_request", f"{agent.name} cannot act for that end user.")
        about = AuditDraft(agent=agent.name, capability=trial.name)
        await pipeline.recorder.operator(operator.name, action, about, allowed=True)
        user = EndUser(trial.user, {}) if trial.user else None
        question = trial.args.get("question")
        return pipeline, Call(
            operation=ServedCall.of(trial.name, {}),
            caller=Principal(agent.name, None, user, ConversationId(trial_conversation(operator))),
            options=CallOptions(tried_by=operator.name, user_request=question if isinstance(question, str) else ""),
            audit=AuditDraft(notes={"tried_by": operator.name}),
        )


async def _outcome(pipeline: Pipeline, call: Call, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        outcome = await invoke(pipeline, call, name, arguments)
    except Refusal as refusal:
        return {"call_id": call.id, "code": refusal.code.value, "detail": refusal.detail, "task_id": refusal.task_id}
    if outcome.on_delivered:
        outcome.on_delivered()
    return {"call_id": call.id, "status": outcome.status, "result": outcome.result}


def _with_the_draft(
    published: Pipeline, workspace: Workspace, name: str, trial: _DraftRun, watcher: Callable[[dict[str, Any]], None]
) -> Pipeline:
    """Builds a pipeline, for one run, of the rules in force and the draft."""
    team, roles = published.policy.team, list(published.policy.agents[trial.agent].roles)
    written = {"version": 1, "flows": {name: trial.flow | {"roles": roles, "grants": []}}}
    files = *published.policy.files, File("the draft", inline(written).encode())
    loaded = workspace.load(files, lambda each: Part(each, flows=flows_of(each) if each.team == team else {}))
    policy, flows = loaded.policy.teams.get(team, loaded.policy), dict(loaded.flows[team])
    assembled = flows[name]
    assert isinstance(assembled, Assembled)
    # As a read it leaves no task behind, which only a published flow could resume.
    flow = assembled.flow.model_copy(update={"is_draft": True, "effect": Effect.READ})
    flows[name] = Assembled(flow, assembled.nodes, watcher)
    rules = {**policy.capabilities, name: flow}
    policy = dataclasses.replace(policy, capabilities=rules, version=published.policy.version, teams={})
    pipeline: Pipeline = Pipeline(policy, published.secrets, published.state, {team: flows}, lambda: pipeline)
    return pipeline
