"""The agents' listener: a forward proxy, whose requests for the listener itself are the direct routes."""

from collections.abc import Callable

from starlette.types import Receive, Scope, Send

from pillion.doors.certificates import Authority
from pillion.doors.direct import serve_direct
from pillion.doors.protocol import Exchange
from pillion.doors.replies import reply
from pillion.doors.requests import read_call
from pillion.doors.tunnels import connect
from pillion.pipeline import Pipeline
from pillion.policy.addresses import is_listener, literal_address
from pillion.policy.config import Listen
from pillion.wire.url import Url


class ProxyDoor:
    def __init__(self, current: Callable[[], Pipeline], authority: Authority) -> None:
        self._current = current
        self._authority = authority

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange: Exchange = scope["exchange"]
        call = await read_call(exchange)
        pipeline = self._current()
        if call.method == "CONNECT" and not exchange.connection.tunnel and not exchange.fault:
            await connect(exchange, call, pipeline, self._authority)
        elif not call.fault and (not exchange.is_proxied or _is_for(pipeline.policy.config.listen, call.url)):
            await serve_direct(exchange, call, pipeline)
        else:
            await reply(exchange, call, pipeline.handle(call))


def _is_for(listener: Listen, url: Url) -> bool:
    address = url.port == listener.port and literal_address(url.host)
    return bool(address and is_listener(listener, address, url.port))
