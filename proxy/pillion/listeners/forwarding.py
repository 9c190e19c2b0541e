"""A call that is bound for a URL."""

from collections.abc import Awaitable, Callable

from pillion.call import Answer, Call
from pillion.listeners.mcp.proxied import McpRequest
from pillion.pipeline import Pipeline


def forward(pipeline: Pipeline, call: Call, public_url: Callable[[str], str] = str) -> Awaitable[Answer]:
    sessions = pipeline.hub.mcp.sessions.by_endpoint
    if not call.fault and (pipeline.policy.matcher.is_mcp(call.url) or (sessions and str(call.url) in sessions)):
        return McpRequest(pipeline, call, public_url).serve()
    return pipeline.handle(call)
