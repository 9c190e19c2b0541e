"""Hands on a call that is bound for a URL."""

from collections.abc import Awaitable, Callable

from pillion.core.errors import unreadable_as
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.listeners import git
from pillion.listeners.mcp.proxied import McpRequest
from pillion.listeners.options import honouring_async
from pillion.listeners.requests import HttpCall
from pillion.pipeline import Pipeline
from pillion.wire.headers import MediaType
from pillion.wire.stream import read_whole
from pillion.wire.values import replace


def forward(pipeline: Pipeline, call: HttpCall, public_url: Callable[[str], str] = str) -> Awaitable[Result]:
    sessions, request = pipeline.hub.proxying.mcp.sessions.by_endpoint, call.operation
    if not call.fault and (pipeline.policy.matcher.is_mcp(request.url) or (sessions and str(request.url) in sessions)):
        return McpRequest(pipeline, call, public_url).serve()
    if not call.fault and (special := _by_its_protocol(pipeline, call)):
        return special
    return pipeline.handle(call.doing(request) if request.is_long_lived else honouring_async(call.doing(request)))


def _by_its_protocol(pipeline: Pipeline, call: HttpCall) -> Awaitable[Result] | None:
    request = call.operation
    if request.method == "POST" and request.is_http2 and MediaType.of(request.headers).is_grpc:
        from pillion.listeners import grpc_proxy  # protobuf loads with the first gRPC call

        return grpc_proxy.serve(pipeline, call)
    if request.url.path.endswith(git.ENDPOINTS) and not request.is_long_lived:
        return git.serve(pipeline, call)
    if request.method == "POST" and pipeline.policy.matcher.names_actions(request.url):
        return _with_its_action(pipeline, call)
    return None


async def _with_its_action(pipeline: Pipeline, call: HttpCall) -> Result:
    """Reads the body first, since the action in it decides which rule applies."""
    request = call.operation
    if target := request.headers.get("x-amz-target"):
        call.audit.notes["amz_target"] = pipeline.recorder.redactor.text(target[:128])
    try:
        pipeline.identities.agent(call.caller)  # a stranger's body is not read
        with unreadable_as(Code.BAD_REQUEST, "This request must be read whole, and cannot be"):
            body = await read_whole(request.body, pipeline.policy.config.max_body)
    except Refusal as refusal:
        return await pipeline.refuse(call, refusal)
    return await pipeline.handle(call.doing(replace(request, body=body)))
