"""The routes that an agent calls on Pillion itself."""

from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from starlette.routing import Match, Route

from pillion.call import Answer, Call, Credentials
from pillion.listeners import reverse, tasks
from pillion.listeners.mcp import server as mcp
from pillion.listeners.protocol import Exchange
from pillion.listeners.requests import credentials
from pillion.listeners.served import routes as served
from pillion.listeners.served.subscribing import subscribe
from pillion.pipeline import Pipeline
from pillion.policy.addresses import literal_address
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
    _route("/invoke", served.invoke_route, "POST"),
    _route("/invoke/{capability}", served.invoke_route, "POST"),
    _route("/subscribe/{capability}", subscribe, "GET"),
    _route("/capabilities", served.capabilities, "GET"),
    _route("/openapi.json", served.openapi, "GET"),
    _route("/mcp", mcp.serve),
    _route("/mcp/", mcp.serve),
    _route("/tasks/{task_id}", tasks.show, "GET"),
    _route("/tasks/{task_id}", tasks.withdraw, "DELETE"),
)


def as_direct(exchange: Exchange, call: Call) -> Call:
    """The caller is named by the proxy's credentials if there are any, and else by Authorization."""
    if isinstance(call.caller, Credentials) and call.caller.token is not None:
        return call
    caller = credentials(exchange, call.headers.getall("authorization", []))
    if caller.token is None and not all(map(_is_local, (call.trail.host, call.headers.get("origin")))):
        caller = Credentials()  # a web page, perhaps by DNS rebinding, must not pass for the default agent
    return replace(call, caller=caller, headers=edited(call.headers, drop=["authorization"]))


def _is_local(origin: str | None) -> bool:
    with suppress(ValueError):
        address = literal_address(urlsplit("//" + (origin or "localhost").rpartition("//")[2]).hostname or "")
        return bool(address and address.is_loopback)
    return False


def route(pipeline: Pipeline, call: Call) -> Awaitable[Answer]:
    for candidate in ROUTES:
        match, found = candidate.matches({"type": "http", "path": call.url.path, "method": call.method})
        if match is Match.FULL:
            answer: Awaitable[Answer] = candidate.endpoint(pipeline, call, **found["path_params"])
            return answer
    known = ", ".join(dict.fromkeys(each.path_format for each in ROUTES))
    detail = f"Pillion has no such route. Set it as HTTP_PROXY, or call one of: {known}."
    return pipeline.refuse(call, Refusal(Code.NOT_ALLOWED, detail, status=404))
