"""One server that is every upstream of the drills, and their collector."""

import asyncio
import random
from collections import Counter

from aiohttp import web
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

MEGABYTE = b"\x00" * 2**20


class World:
    def __init__(self):
        self.writes = Counter()
        self.given = {}  # bodies to serve, by name
        self.collector = "up"
        self.exported, self.exported_bytes = {}, bytearray()  # call ids by seq; and the bodies, if `keeps_bytes`
        self.keeps_bytes = False
        self.released = asyncio.Event()

    async def handle(self, request):
        _, name, *rest = request.path.split("/")
        return await getattr(self, f"_{name}")(request, *rest)

    async def _read(self, request, *_):
        return web.json_response({"phone": "13800138000", "note": "x" * 900})

    async def _given(self, request, name):
        await request.content.read()
        coding = {"content-encoding": "br"} if name == "br" else {}
        return web.Response(body=self.given[name], content_type="application/json", headers=coding)

    async def _write(self, request):
        self.writes[await request.read()] += 1
        await asyncio.sleep(random.uniform(0, 0.02))
        return web.json_response({"done": True}, status=201)

    async def _slow(self, request, seconds):
        await request.read()
        await asyncio.sleep(float(seconds))
        return web.json_response({})

    async def _events(self, request, *held):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"data: first\n\n")
        await (self.released.wait() if held else asyncio.sleep(0.01))
        await response.write(b"data: last\n\n")
        return response

    async def _upload(self, request):
        return web.json_response(sum([len(chunk) async for chunk in request.content.iter_any()]))

    async def _download(self, request, megabytes):
        response = web.StreamResponse(headers={"content-length": str(int(megabytes) * 2**20)})
        await response.prepare(request)
        for _ in range(int(megabytes)):
            await response.write(MEGABYTE)
        return response

    async def _echo(self, request, status, *_):
        if "upgrade" in request.headers:
            await (socket := web.WebSocketResponse()).prepare(request)
            async for message in socket:
                await socket.send_str(message.data)
            return socket
        said = {
            "url": request.raw_path,
            "headers": dict(request.headers),
            "body": (await request.read()).decode("latin-1"),
        }
        message = {"jsonrpc": "2.0", "id": 1, "result": {"content": [], "structuredContent": said}}
        return web.json_response(message, status=int(status), headers={"x-asked": request.raw_path})

    async def _fault(self, request, kind):
        self.writes[await request.read()] += 1
        send, head = request.transport.write, b"HTTP/1.1 200 OK\r\n"
        match kind:
            case "drip":
                for byte in head + b"X-Slow: " + b"a" * 1000:
                    send(bytes([byte]))
                    await asyncio.sleep(0.02)
            case "short":
                send(head + b"Content-Length: 100\r\n\r\n{}")
            case "long":
                send(head + b"Content-Length: 2\r\n\r\n{}" + head + b"Content-Length: 6\r\n\r\nstolen")
            case "twice":
                send(head + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n{} ")
            case "reset":
                request.transport.abort()
        await self.released.wait()
        return web.Response()

    async def _v1(self, request, _):
        if self.collector == "down":
            request.transport.abort()
        if self.collector == "slow":
            await self.released.wait()
        if self.collector != "up":
            return web.Response(status=503)
        body = await request.content.read()
        self.exported_bytes += body * self.keeps_bytes
        for record in ExportLogsServiceRequest.FromString(body).resource_logs[0].scope_logs[0].log_records:
            values = {pair.key: pair.value for pair in record.attributes}
            if "pillion.call_id" in values:
                self.exported[values["pillion.seq"].int_value] = values["pillion.call_id"].string_value
        return web.Response()
