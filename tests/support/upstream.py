"""A real HTTP server that does as each test tells it, and remembers what reached it."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from multidict import CIMultiDictProxy


@dataclass
class Received:
    method: str
    target: str
    headers: CIMultiDictProxy
    body: bytes
    port: int

    @property
    def json(self):
        return json.loads(self.body)


class Upstream:
    def __init__(self, origin):
        self.origin = origin
        self.requests = []
        self.arrived = asyncio.Event()
        self.released = asyncio.Event()
        self._handlers = {}

    def url(self, path):
        return self.origin + path

    @property
    def authority(self):
        return self.origin.partition("//")[2]

    def received(self, path):
        return [request.json for request in self.requests if request.target.partition("?")[0] == path]

    def on(self, path, handler):
        self._handlers[path] = handler

    def answers(self, path, body=b"", status=200, headers=None, media="application/json"):
        content = (
            body if isinstance(body, bytes) else body.encode() if isinstance(body, str) else json.dumps(body).encode()
        )

        async def answer(_):
            return web.Response(body=content, status=status, headers={"content-type": media, **(headers or {})})

        self.on(path, answer)

    def streams(self, path, chunks, media="text/event-stream", headers=None):
        """An `asyncio.Event` among the chunks is waited for; None breaks the connection."""

        async def stream(request):
            response = web.StreamResponse(headers={"content-type": media, **(headers or {})})
            await response.prepare(request)
            for chunk in chunks:
                if chunk is None:
                    request.transport.close()
                    break
                await (chunk.wait() if isinstance(chunk, asyncio.Event) else response.write(chunk))
            return response

        self.on(path, stream)

    def stalls(self, path):
        async def stall(_):
            await self.released.wait()
            return web.json_response({"late": True}, status=201)

        self.on(path, stall)

    def drops(self, path):
        async def drop(request):
            request.transport.abort()
            return web.Response()

        self.on(path, drop)

    async def handle(self, request):
        body = b"" if "upgrade" in request.headers else await request.content.read()
        port = request.transport.get_extra_info("peername")[1] if request.transport else 0
        self.requests.append(Received(request.method, request.raw_path, request.headers, body, port))
        self.arrived.set()
        if handler := self._handlers.get(request.path):
            return await handler(request)
        return web.json_response({"count": len(self.requests)}, status=201 if request.method == "POST" else 200)


@asynccontextmanager
async def upstream_server(authority=None, host="127.0.0.1", port=0):
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    name = "localhost" if authority else f"[{host}]" if ":" in host else host
    upstream = Upstream(f"{'https' if authority else 'http'}://{name}:{listener.getsockname()[1]}")
    runner = web.ServerRunner(web.Server(upstream.handle, auto_decompress=False), shutdown_timeout=0.05)
    await runner.setup()
    if context := authority and authority.context_for("localhost"):
        context.set_alpn_protocols(["http/1.1"])
    await web.SockSite(runner, listener, ssl_context=context).start()
    try:
        yield upstream
    finally:
        upstream.released.set()
        await runner.cleanup()
