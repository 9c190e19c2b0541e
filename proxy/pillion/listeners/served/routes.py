"""`/invoke` and `/capabilities`."""

from typing import Any

from pillion.core.call import Call
from pillion.core.caller import Principal
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.listeners.problems import problem
from pillion.listeners.requests import HttpCall
from pillion.listeners.served.catalogue import tools_for
from pillion.listeners.served.invoking import as_invocation, held_tool, outcome_of, read_payload
from pillion.listeners.served.openapi import status_that_is_not_retried, wants_text, with_json_parsed
from pillion.pipeline import Pipeline
from pillion.policy.capability import Capability
from pillion.policy.rules import Agent
from pillion.protocols.http.response import HttpResponse
from pillion.wire import exact_json
from pillion.wire.exact_json import Ambiguous
from pillion.wire.headers import MediaType, edited
from pillion.wire.values import replace


async def invoke_route(pipeline: Pipeline, call: HttpCall, capability: str | None = None) -> Result:
    if not wants_text(call):
        return await _invoked(pipeline, call, capability, as_text=False)
    try:
        reply = await _invoked(pipeline, call, capability, as_text=True)
    except Refusal as refusal:
        reply = problem(refusal, call, direct=True)
    return replace(reply, status=status_that_is_not_retried(reply.status))


async def _invoked(pipeline: Pipeline, call: Call, capability: str | None, *, as_text: bool) -> Result:
    try:
        payload = await read_payload(pipeline, call)
        if not capability:
            is_plain = (
                isinstance(payload, dict)
                and not isinstance(payload, Ambiguous)
                and payload.keys() <= {"capability", "payload"}
            )
            if not is_plain or not isinstance(capability := payload.get("capability"), str):
                raise Refusal(Code.BAD_REQUEST, 'Send {"capability": NAME, "payload": {…}}.')
            payload = {} if payload.get("payload") is None else payload["payload"]
    except Refusal as refusal:
        return await pipeline.refuse(call, refusal)
    if as_text and isinstance(payload, dict) and (tool := await held_tool(pipeline, call, capability)):
        payload = with_json_parsed(tool, payload)
    reply = await pipeline.handle(await as_invocation(pipeline, call, capability, payload))
    if MediaType.of(reply.headers).is_event_stream and reply.status == 200 and payload.get("stream") is True:
        return reply
    outcome = await outcome_of(reply, pipeline)
    result = exact_json.dumps(outcome.result) if as_text else outcome.result
    if outcome.is_receipt:
        reply = HttpResponse.of_json(outcome.result, 202)
    elif outcome.status < 300:
        reply = HttpResponse.of_json({"result": result, **outcome.pointers})
    else:
        reply = HttpResponse.of_json(
            {"error": result, "status": outcome.status}, outcome.status if outcome.status >= 400 else 502
        )
    return replace(reply, headers=edited(reply.headers, put=outcome.headers), on_delivered=outcome.on_delivered)


async def capabilities(pipeline: Pipeline, call: Call) -> Result:
    async def listed(agent: Agent, _: Principal) -> Result:
        tools = [
            _entry(tool.rule, tool.description) | {"params": tool.schema} for tool in await tools_for(pipeline, agent)
        ]
        others = [_entry(rule, rule.description) for rule in pipeline.policy.held_by(agent) if not rule.is_invoked]
        return HttpResponse.of_json({"capabilities": tools + others})

    return await pipeline.serve(call, listed)


def _entry(rule: Capability, description: str) -> dict[str, Any]:
    return {
        "name": rule.name,
        "description": description,
        "calls": rule.summary,
        "effect": "write" if rule.may_write else "read",
    }
