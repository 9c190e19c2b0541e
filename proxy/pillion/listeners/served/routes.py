"""`/invoke`, `/capabilities` and `/openapi.json`."""

from importlib.metadata import version
from typing import Any

from pillion.core.call import Call
from pillion.core.caller import Principal
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.listeners.requests import HttpCall
from pillion.listeners.served.catalogue import Tool, tools_for
from pillion.listeners.served.invoking import as_invocation, outcome_of, read_payload
from pillion.pipeline import Pipeline
from pillion.policy.capability import Capability
from pillion.policy.rules import Agent
from pillion.protocols.http.response import HttpResponse
from pillion.wire.exact_json import Ambiguous
from pillion.wire.headers import MediaType, edited
from pillion.wire.schemas import for_openapi
from pillion.wire.values import replace


async def invoke_route(pipeline: Pipeline, call: Call, capability: str | None = None) -> Result:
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
    reply = await pipeline.handle(await as_invocation(pipeline, call, capability, payload))
    if MediaType.of(reply.headers).is_event_stream and reply.status == 200 and payload.get("stream") is True:
        return reply
    outcome = await outcome_of(reply, pipeline)
    if outcome.is_receipt:
        reply = HttpResponse.of_json(outcome.result, 202)
    elif outcome.status < 300:
        reply = HttpResponse.of_json({"result": outcome.result})
    else:
        reply = HttpResponse.of_json(
            {"error": outcome.result, "status": outcome.status}, outcome.status if outcome.status >= 400 else 502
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


async def openapi(pipeline: Pipeline, call: HttpCall) -> Result:
    async def document(agent: Agent, _: Principal) -> Result:
        url = call.operation.url
        server = pipeline.policy.config.public_url or f"{url.scheme}://{call.host or url.authority}"
        return HttpResponse.of_json(
            {
                "openapi": "3.0.3",
                "info": {
                    "title": "Pillion",
                    "description": f"What {agent.name} may call.",
                    "version": version("pillion"),
                },
                "servers": [{"url": str(server).rstrip("/")}],
                "paths": {
                    f"/invoke/{tool.rule.name}": {"post": _operation(tool)} for tool in await tools_for(pipeline, agent)
                },
                "security": [{"token": []}],
                "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
            }
        )

    return await pipeline.serve(call, document)


def _operation(tool: Tool) -> dict[str, Any]:
    def content(properties: dict[str, Any], media: str = "application/json") -> dict[str, Any]:
        return {media: {"schema": {"type": "object", "properties": properties}}}

    schema = for_openapi(tool.schema)
    for name in schema["properties"].keys() - set(schema.get("required", ())):  # null stands for leaving it out
        schema["properties"][name] = {**schema["properties"][name], "nullable": True}
    description, text = tool.description or tool.rule.name, {"type": "string"}
    return {
        "operationId": tool.rule.name,
        "summary": description.partition("\n")[0],
        "description": description,
        "requestBody": {"required": True, "content": {"application/json": {"schema": schema}}},
        "responses": {
            "200": {
                "description": "The result.",
                "content": content({"result": {"description": "What the tool gave."}}),
            },
            "default": {
                "description": "The tool's own error, or a refusal.",
                "content": content({"error": {}, "status": {"type": "integer"}})
                | content({"code": text, "detail": text}, "application/problem+json"),
            },
        },
    }
