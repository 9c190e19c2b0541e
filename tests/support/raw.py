"""HTTP written by hand, for what no well-behaved client would send."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from tests.support.sidecar import TOKENS

AUTH = "Proxy-Authorization: Basic " + base64.b64encode(f"bot:{TOKENS['bot']}".encode()).decode()


@dataclass
class RawAnswer:
    status: int
    reason: str
    headers: dict
    body: bytes

    @property
    def code(self):
        return json.loads(self.body)["code"]


class Wire:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, *lines, body=b""):
        self.writer.write("\r\n".join([*lines, "", ""]).encode(errors="surrogateescape") + body)

    async def answer(self, bodiless=False):
        first, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        body = await self.reader.readexactly(0 if bodiless else int(headers.get("content-length", 0)))
        return RawAnswer(int(first[9:12]), first[13:], headers, body)

    async def ask(self, *lines, body=b""):
        self.send(*lines, body=body)
        return await self.answer()


@asynccontextmanager
async def wire_to(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        yield Wire(reader, writer)
    finally:
        writer.close()
