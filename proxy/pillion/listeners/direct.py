"""The routes that an agent calls on Pillion itself."""

import dataclasses
from collections.abc import Awaitable
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.routing import Match, Route

from pillion.core.caller import Credentials
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.listeners import reverse, tasks
from pillion.listeners.exchange import Exchange
from pillion.listeners.mcp import server as mcp
from pillion.listeners.requests import HttpCall, credentials
from pillion.listeners.served import routes as served
from pillion.listeners.served.openapi import openapi
from pillion.listeners.served.subscribing import subscribe
from pillion.pipeline import Pipeline
from pillion.policy.addresses import literal_address
from pillion.wire.headers import edited
from pillion.wire.values import replace


def _route(path: str, endpoint: object, *methods: str) -> Route:
    route = Route(path, endpoint)  # type: ignore[arg-type]
    route.methods = set(methods) or None
    return route


# Each endpoint takes the pipeline, the call and the path's parameters, and gives a `Result`.
ROUTES = (
    _route("/to/{connector}", reverse.forward),
    _route("/to/{connector}/{rest:path}", reverse.forward),
    _route("/invoke", served.invoke_route, "POST"),
    _route("/invoke/{capability}", served.invoke_route, "POST"),
    _route("/subscribe/{capability}", subscribe, "GET"),
    _route("/capabilities", served.capabilities, "GET"),
    _route("/openapi.json", openapi, "GET"),
    _route("/mcp", mcp.serve),
    _route("/mcp/", mcp.serve),
    _route("/tasks/{task_id}", tasks.show, "GET"),
    _route("/tasks/{task_id}", tasks.withdraw, "DELETE"),
)


def as_direct(exchange: Exchange, call: HttpCall) -> HttpCall:
    """Converts a proxied request for Pillion's own URL into a direct one.

    The caller is named by the proxy's credentials if there are any, and else by Authorization.
    """
    assert isinstance(call.caller, Credentials)
    if call.caller.token is not None:
        return call
    headers = call.operation.headers
    caller = credentials(exchange, headers.getall("authorization", []))
    if caller.token is None and not all(map(_is_local, (call.host, headers.get("origin")))):
        caller = Credentials()  # a web page, perhaps by DNS rebinding, must not pass for the default agent
    caller = dataclasses.replace(caller, assertions=call.caller.assertions.over(caller.assertions))
    return replace(call, caller=caller, operation=call.operation.with_headers(edited(headers, drop=["authorization"])))


def _is_local(origin: str | None) -> bool:
    with suppress(ValueError):
        address = literal_address(urlsplit("//" + (origin or "localhost").rpartition("//")[2]).hostname or "")
        return bool(address and address.is_loopback)
    return False


def route(pipeline: Pipeline, call: HttpCall) -> Awaitable[Result]:
    for candidate in ROUTES:
        match, found = candidate.matches(
            {"type": "http", "path": call.operation.url.path, "method": call.operation.method}
        )
        if match is Match.FULL:
            response: Awaitable[Result] = candidate.endpoint(pipeline, call, **found["path_params"])
            return response
    known = ", ".join(dict.fromkeys(each.path_format for each in ROUTES))
    detail = f"Pillion has no such route. Set it as HTTP_PROXY, or call one of: {known}."
    return pipeline.refuse(call, Refusal(Code.NOT_ALLOWED, detail, status=404))
