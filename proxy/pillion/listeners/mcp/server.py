"""`/mcp`: the agent's served capabilities as MCP tools. It keeps no sessions, and answers in JSON."""

from dataclasses import replace
from importlib.metadata import version

from pillion.call import Answer, Call, Trail
from pillion.listeners.mcp import messages
from pillion.listeners.served.catalogue import tools_for
from pillion.listeners.served.invoking import invoke
from pillion.pipeline import Pipeline
from pillion.policy.rules import Agent
from pillion.refusal import Code, Refusal
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import edited
from pillion.wire.mcp import HANDSHAKE_VERSIONS, STATELESS_VERSION, VERSION_KEY, Message, Rpc
from pillion.wire.repeats import as_replay

_UNCACHED = {"cacheScope": "private", "ttlMs": 0}
_UNKNOWN_METHOD, _UNSUPPORTED_VERSION = -32601, -32022


async def serve(pipeline: Pipeline, call: Call) -> Answer:
    if call.method != "POST":
        return await pipeline.refuse(call, Refusal(Code.BAD_REQUEST, "This MCP server takes only POST.", status=405))
    try:
        pipeline.identities.agent(call.caller)
        parsed = await messages.read_json(call, pipeline.policy.config.max_body)
    except Unreadable as error:
        return await _one(pipeline, replace(call, body=b"", fault=messages.Malformed(error)))
    except Refusal as refusal:
        return await pipeline.refuse(call, refusal)
    if not isinstance(parsed, list) or not 0 < len(parsed) <= messages.MAX_BATCH:
        return await _one(pipeline, messages.as_call(call, parsed))
    calls = (messages.as_call(replace(call, trail=Trail() if n else call.trail), each) for n, each in enumerate(parsed))
    return messages.batched([await _one(pipeline, each) for each in calls])


async def _one(pipeline: Pipeline, call: Call) -> Answer:
    rpc = call.rpc
    try:
        if not rpc or rpc.method != "tools/call":
            return await pipeline.serve(call, lambda agent: _protocol(pipeline, agent, rpc))
        assert isinstance(call.body, bytes)
        plain = replace(call, rpc=None, headers=edited(call.headers, drop=["prefer"]))
        outcome = await invoke(pipeline, plain, rpc.params["name"], exact_json.loads(call.body.decode()))
        result = outcome.as_tool_result()
        result = as_replay(result, call.trail.task_id) if "pillion-replayed" in outcome.headers else result
        return replace(Answer.of_json(messages.result(rpc, result)), on_delivered=outcome.on_delivered)
    except Refusal as refusal:
        if not isinstance(refusal, messages.Malformed) and not (rpc and rpc.is_request):
            raise
        return Answer.of_json(messages.refused(call, refusal), refusal.status if call.fault else 200)


async def _protocol(pipeline: Pipeline, agent: Agent, rpc: Rpc | None) -> Answer:
    if not rpc or not rpc.is_request:
        return messages.accepted()
    if rpc.is_stateless and rpc.meta[VERSION_KEY] != STATELESS_VERSION:
        versions = {"supported": [STATELESS_VERSION], "requested": rpc.meta[VERSION_KEY]}
        return Answer.of_json(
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
            return Answer.of_json(unknown, 404 if rpc.is_stateless else 200)
    return Answer.of_json(messages.result(rpc, content))
