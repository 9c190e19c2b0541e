"""Hands on a call that is bound for a URL."""

from collections.abc import Awaitable, Callable

from pillion.core.result import Result
from pillion.listeners.mcp.proxied import McpRequest
from pillion.listeners.options import honouring_async
from pillion.listeners.requests import HttpCall
from pillion.pipeline import Pipeline


def forward(pipeline: Pipeline, call: HttpCall, public_url: Callable[[str], str] = str) -> Awaitable[Result]:
    sessions, request = pipeline.hub.mcp.sessions.by_endpoint, call.operation
    if not call.fault and (pipeline.policy.matcher.is_mcp(request.url) or (sessions and str(request.url) in sessions)):
        return McpRequest(pipeline, call, public_url).serve()
    return pipeline.handle(call.doing(request) if request.is_long_lived else honouring_async(call.doing(request)))
