"""A uvicorn server on a socket that is bound first, so that a taken port stops the start with a plain message."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from pillion.listeners.exchange import IDLE_SECONDS
from pillion.listeners.protocol import ProxyProtocol
from pillion.policy.listen import Listen

_BACKLOG = 4096


class CannotListen(Exception):
    pass


def bind(listen: Listen, key: str) -> socket.socket:
    if listen.host == "::" and not socket.has_dualstack_ipv6():  # it means every address, also on a kernel without IPv6
        listen = listen._replace(host="0.0.0.0")
    family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
    try:
        listener = socket.create_server(listen, family=family, backlog=_BACKLOG, dualstack_ipv6=listen.host == "::")
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise CannotListen(f"cannot listen on {listen}: {cause}; stop what is there, or change {key}") from None
    # Connections inherit it: the kernel drops a client that takes none of its response for this long.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, IDLE_SECONDS * 1000)
    return listener


def refusing_faults(app: ASGIApp) -> ASGIApp:
    """Wraps an ASGI application so that unreadable requests are refused before they reach it."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        fault = scope["exchange"].fault
        await (PlainTextResponse(fault.detail, fault.status) if fault else app)(scope, receive, send)

    return serve


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the sidecar has two servers, and stops them in order


@asynccontextmanager
async def serving(
    app: ASGIApp, listener: socket.socket, drain: float, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """Serves within the block. After it, calls in flight have `drain` seconds to end."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=drain,  # type: ignore[arg-type]
        http=ProxyProtocol,
    )
    config.load()
    config.ssl = tls
    server = _Server(config)
    running = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await running
        await asyncio.gather(*server.server_state.tasks, return_exceptions=True)  # those cut off are still audited
