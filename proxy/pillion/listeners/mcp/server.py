"""`/mcp`: the agent's served capabilities as MCP tools. It keeps no sessions, and answers in JSON."""

from functools import partial
from importlib.metadata import version

from pillion.core.call import Call
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.listeners.mcp import messages
from pillion.listeners.requests import HttpCall
from pillion.listeners.served.catalogue import tools_for
from pillion.listeners.served.invoking import invoke
from pillion.pipeline import Pipeline
from pillion.policy.rules import Agent
from pillion.protocols.http.response import HttpResponse
from pillion.protocols.mcp.message import HANDSHAKE_VERSIONS, STATELESS_VERSION, VERSION_KEY, McpMessage, Message
from pillion.wire.headers import edited
from pillion.wire.values import replace

_UNCACHED = {"cacheScope": "private", "ttlMs": 0}
_UNKNOWN_METHOD, _UNSUPPORTED_VERSION = -32601, -32022


async def serve(pipeline: Pipeline, call: HttpCall) -> Result:
    if call.operation.method != "POST":
        return await pipeline.refuse(call, Refusal(Code.BAD_REQUEST, "This MCP server takes only POST.", status=405))
    try:
        pipeline.identities.agent(call.caller)
        calls, is_a_batch = await messages.calls_in(call, pipeline.policy.config.max_body)
    except Refusal as refusal:
        return await pipeline.refuse(call, refusal)
    return await (messages.batched(calls, partial(_one, pipeline)) if is_a_batch else _one(pipeline, calls[0]))


async def _one(pipeline: Pipeline, call: Call) -> Result:
    message = messages.message_of(call)
    try:
        if not message or message.method != "tools/call":
            return await pipeline.serve(call, lambda agent, _: _protocol(pipeline, agent, message))
        not_async = replace(call, operation=message.with_headers(edited(message.headers, drop=["prefer"])))
        outcome = await invoke(pipeline, not_async, message.params["name"], message.values)
        return replace(
            HttpResponse.of_json(messages.result(message, outcome.as_tool_result())), on_delivered=outcome.on_delivered
        )
    except Refusal as refusal:
        return messages.answering(call, refusal)


async def _protocol(pipeline: Pipeline, agent: Agent, rpc: McpMessage | None) -> Result:
    if not rpc or not rpc.is_request:
        return messages.accepted()
    if rpc.is_stateless and rpc.meta[VERSION_KEY] != STATELESS_VERSION:
        versions = {"supported": [STATELESS_VERSION], "requested": rpc.meta[VERSION_KEY]}
        return HttpResponse.of_json(
            messages.error(rpc.envelope["id"], _UNSUPPORTED_VERSION, "Unsupported version", versions), 400
        )
    content: Message
    about = {"name": "pillion", "version": version("pillion")}
    match rpc.method:
        case "initialize":
            asked = rpc.params.get("protocolVersion")
            agreed = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[0]
            content = {"protocolVersion": agreed, "capabilities": {"tools": {}}, "serverInfo": about}
        case "server/discover":
            content = {"supportedVersions": [STATELESS_VERSION], "capabilities": {"tools": {}}, **_UNCACHED}
            content["_meta"] = {"io.modelcontextprotocol/serverInfo": about}
        case "ping":
            content = {}
        case "tools/list":
            content = {"tools": [tool.for_mcp() for tool in await tools_for(pipeline, agent)]}
            content |= _UNCACHED if rpc.is_stateless else {}
        case _:
            unknown = messages.error(rpc.envelope["id"], _UNKNOWN_METHOD, "Pillion serves tools only.")
            return HttpResponse.of_json(unknown, 404 if rpc.is_stateless else 200)
    return HttpResponse.of_json(messages.result(rpc, content))
