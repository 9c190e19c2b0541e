import asyncio

from pillion import Connector, Offer, ToolError, Unavailable

PART = {"type": "object", "properties": {"part": {"type": "string", "description": "Its code."}}}


class Warehouse(Connector):
    """A system that answers the line `STOCK part` with `OK count`."""

    def __init__(self, host, port):
        self.address = host, port

    async def capabilities(self):
        return [Offer("stock", "How many of a part are in the warehouse.", PART)]

    async def invoke(self, invocation):
        if not (part := str(invocation.arguments.get("part"))).isalnum():
            raise ToolError("A part's code is letters and digits.")
        try:
            reader, writer = await asyncio.open_connection(*self.address)
        except OSError:
            raise Unavailable("it takes no connection") from None
        try:
            writer.write(f"STOCK {part}\n".encode())
            status, _, count = (await reader.readline()).partition(b" ")
        finally:
            writer.close()
        if status != b"OK":
            raise ToolError("There is no such part.")
        return {"part": part, "count": int(count)}

    async def health(self):
        (await asyncio.open_connection(*self.address))[1].close()
