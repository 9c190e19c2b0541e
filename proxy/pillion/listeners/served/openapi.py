"""`/openapi.json`, and the format of `/invoke` that it describes, for platforms such as Dify and Coze.

Those platforms pass on only what has a declared type, and retry a 429 or a 5xx without showing the model why.
"""

from contextlib import suppress
from importlib.metadata import version
from typing import Any

from pillion.core.caller import Principal
from pillion.core.result import Result
from pillion.listeners.requests import HttpCall
from pillion.listeners.served.catalogue import Tool, tools_for
from pillion.pipeline import Pipeline
from pillion.policy.rules import Agent
from pillion.protocols.http.response import HttpResponse
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.schemas import for_openapi

_FORMAT = "pillion_format"
_FAILED_DEPENDENCY = 424
_TEXT = {"type": "string"}


def wants_text(call: HttpCall) -> bool:
    return f"{_FORMAT}=text" in (call.operation.url.query or "").split("&")


def status_that_is_not_retried(status: int) -> int:
    return _FAILED_DEPENDENCY if status == 429 or status >= 500 else status


def with_json_parsed(tool: Tool, payload: dict[str, Any]) -> dict[str, Any]:
    """Reads an object or a list out of each argument that had no type, and was therefore described as text."""
    parsed = {}
    for name in _untyped(for_openapi(tool.schema)):
        if isinstance(text := payload.get(name), str) and text.lstrip().startswith(("{", "[")):
            with suppress(Unreadable):
                parsed[name] = exact_json.loads(text)
    return payload | parsed if parsed and not isinstance(payload, exact_json.Ambiguous) else payload


async def openapi(pipeline: Pipeline, call: HttpCall) -> Result:
    async def document(agent: Agent, _: Principal) -> Result:
        url = call.operation.url
        server = pipeline.policy.config.public_url or f"{url.scheme}://{call.host or url.authority}"
        tools = await tools_for(pipeline, agent)
        return HttpResponse.of_json(
            {
                "openapi": "3.0.3",
                "info": {
                    "title": "Pillion",
                    "description": f"What {agent.name} may call.",
                    "version": version("pillion"),
                },
                "servers": [{"url": str(server).rstrip("/")}],
                "paths": {f"/invoke/{tool.rule.name}": {"post": _operation(tool)} for tool in tools},
                "security": [{"token": []}],
                "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
            }
        )

    return await pipeline.serve(call, document)


def _untyped(schema: dict[str, Any]) -> list[str]:
    return [
        name for name, each in schema["properties"].items() if not each.keys() & {"type", "anyOf", "oneOf", "allOf"}
    ]


def _arguments(tool: Tool) -> dict[str, Any]:
    schema = for_openapi(tool.schema)
    arguments = schema["properties"]
    for name in _untyped(schema):
        description = f"{arguments[name].get('description', '')} Give text, or an object or a list as JSON text."
        arguments[name] = _TEXT | {"description": description.strip()}
    for name in arguments.keys() - set(schema.get("required", ())):  # null stands for leaving it out
        arguments[name] = {**arguments[name], "nullable": True}
    return dict(schema)


def _operation(tool: Tool) -> dict[str, Any]:
    def content(media: str = "application/json", **properties: dict[str, str]) -> dict[str, Any]:
        return {media: {"schema": {"type": "object", "properties": properties}}}

    description = tool.description or tool.rule.name
    only_text = _TEXT | {"enum": ["text"], "default": "text"}
    result = content(
        result=_TEXT | {"description": "What the tool gave, as JSON text."},
        location=_TEXT | {"description": "The URL of what was created, if anything was."},
        link=_TEXT | {"description": "The other pages, if there are more."},
    )
    failure = content(error=_TEXT, status={"type": "integer"}) | content(
        "application/problem+json", code=_TEXT, detail=_TEXT
    )
    return {
        "operationId": tool.rule.name,
        "summary": description.partition("\n")[0],
        "description": description,
        "parameters": [
            {"name": _FORMAT, "in": "query", "required": True, "description": "Always text.", "schema": only_text}
        ],
        "requestBody": {"required": True, "content": {"application/json": {"schema": _arguments(tool)}}},
        "responses": {
            "200": {"description": "The result.", "content": result},
            "default": {"description": "The tool's own error, or a refusal.", "content": failure},
        },
    }
