"""The routes that an agent calls on Pillion itself."""

from collections.abc import Awaitable
from dataclasses import replace

from starlette.routing import Match, Route

from pillion.call import Answer, Call, Credentials
from pillion.doors import reverse, tasks
from pillion.doors.protocol import Exchange
from pillion.doors.replies import reply
from pillion.doors.requests import credentials
from pillion.pipeline import Pipeline
from pillion.refusal import Code, Refusal
from pillion.wire.headers import edited


def _route(path: str, endpoint: object, *methods: str) -> Route:
    route = Route(path, endpoint)  # type: ignore[arg-type]
    route.methods = set(methods) or None
    return route


# Each endpoint takes the pipeline, the call and the path's parameters, and gives an `Answer`.
ROUTES = (
    _route("/to/{connector}", reverse.forward),
    _route("/to/{connector}/{rest:path}", reverse.forward),
    _route("/tasks/{task_id}", tasks.show, "GET"),
    _route("/tasks/{task_id}", tasks.withdraw, "DELETE"),
)


async def serve_direct(exchange: Exchange, call: Call, pipeline: Pipeline) -> None:
    if isinstance(call.caller, Credentials) and call.caller.token is None:  # the proxy's credentials come first
        caller = credentials(exchange, call.headers.getall("authorization", []))
        call = replace(call, caller=caller, headers=edited(call.headers, drop=["authorization"]))
    await reply(exchange, call, _routed(pipeline, call), direct=not exchange.is_proxied)


def _routed(pipeline: Pipeline, call: Call) -> Awaitable[Answer]:
    for route in ROUTES:
        match, found = route.matches({"type": "http", "path": call.url.path, "method": call.method})
        if match is Match.FULL:
            answer: Awaitable[Answer] = route.endpoint(pipeline, call, **found["path_params"])
            return answer
    known = ", ".join(dict.fromkeys(route.path_format for route in ROUTES))
    detail = f"Pillion has no such route. Set it as HTTP_PROXY, or call one of: {known}."
    return pipeline.refuse(call, Refusal(Code.NOT_ALLOWED, detail, status=404))
