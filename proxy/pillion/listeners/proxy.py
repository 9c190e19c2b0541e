"""The agents' listener: a forward proxy, whose requests for the listener itself are the direct routes."""

from collections.abc import Callable

from starlette.types import Receive, Scope, Send

from pillion.listeners.certificates import Authority
from pillion.listeners.direct import as_direct, route
from pillion.listeners.exchange import Exchange, is_proxied
from pillion.listeners.forwarding import forward
from pillion.listeners.options import note_trace_context
from pillion.listeners.protocol import Http1Exchange
from pillion.listeners.replies import reply
from pillion.listeners.requests import read_call
from pillion.listeners.tunnels import connect
from pillion.pipeline import Pipeline
from pillion.policy.addresses import is_listener, literal_address
from pillion.policy.listen import Listen
from pillion.wire.url import Url


class ProxyListener:
    speaks_http2 = True

    def __init__(self, current: Callable[[], Pipeline], authority: Callable[[], Authority]) -> None:
        self._current = current
        self._authority = authority

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange: Exchange = scope["exchange"]
        call = await read_call(exchange)
        pipeline = (central := self._current()).for_caller(call.caller)
        if call.operation.method == "CONNECT" and not exchange.tunnel and not exchange.fault:
            assert isinstance(exchange, Http1Exchange)
            await pipeline.identities.prepare(call.caller)
            await connect(exchange, call, pipeline, self._authority())
            return
        is_direct = not call.fault and (
            not is_proxied(exchange) or _is_for(pipeline.policy.config.listen, call.operation.url)
        )
        if is_direct:
            call = as_direct(exchange, call)
            pipeline = central.for_caller(call.caller)
        if pipeline.identities.jwts:
            await pipeline.identities.prepare(call.caller)
        note_trace_context(call, call.operation.headers.get("traceparent"))
        handle = route if is_direct else forward
        says_401 = is_direct and not is_proxied(exchange)
        if type(exchange) is Http1Exchange and exchange.wants_websocket:
            from pillion.listeners.websockets import WebSocket  # few sidecars need wsproto

            socket = WebSocket(exchange, call, pipeline)
            await socket.serve(handle(pipeline, socket.call), direct=says_401)
        else:
            with pipeline.reservation(call):
                await reply(exchange, call, handle(pipeline, call), pipeline, direct=says_401)


def _is_for(listener: Listen, url: Url) -> bool:
    address = url.port == listener.port and literal_address(url.host)
    return bool(address and is_listener(listener, address, url.port))
