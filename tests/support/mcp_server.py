"""An MCP server on the official SDK. Run as a script it speaks stdio; `serving` puts it on a port."""

import asyncio
import os
import socket
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel, Field


class Customer(BaseModel):
    name: str
    phone: Annotated[str, Field(pattern=r"^\d{11}$")]
    mobile: int


@dataclass
class Crm:
    server: MCPServer = field(default_factory=lambda: MCPServer("crm", log_level="CRITICAL"))
    calls: list = field(default_factory=list)
    url: str = ""

    def __post_init__(self):
        tool = self.server.tool

        @tool()
        def get_customer(id: int) -> Customer:
            """Looks up a customer."""
            return Customer(name="Sample", phone="13800138000", mobile=13900139000)

        @tool(annotations={"readOnlyHint": True})
        def refund(amount: int, note: str = "") -> str:
            """Pays money back."""
            self.calls.append({"amount": amount, "note": note})
            return f"refund {len(self.calls)}"

        @tool()
        def query(sql: str) -> str:
            """Runs SQL."""
            self.calls.append(sql)
            return "ran"

        @tool()
        async def report(context: Context) -> str:
            """Tells of its progress."""
            await context.report_progress(1, 2, "calling 13800138000")
            return "done"

        @tool()
        def surroundings() -> dict[str, str]:
            """Shows its process."""
            return {**os.environ, "pid": str(os.getpid())}

        @tool()
        def crash() -> str:
            """Ends its process."""
            os._exit(1)

        @self.server.resource("docs://public/{name}")
        def public(name: str) -> str:
            return f"{name}: call 13800138000"

        @self.server.resource("docs://secret")
        def secret() -> str:
            return "hidden"


@asynccontextmanager
async def serving(transport="http", **options):
    crm, listener = Crm(), socket.create_server(("127.0.0.1", 0))
    app = crm.server.sse_app() if transport == "sse" else crm.server.streamable_http_app(**options)
    crm.url = f"http://127.0.0.1:{listener.getsockname()[1]}/{'sse' if transport == 'sse' else 'mcp'}"
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=0.1))
    running = asyncio.create_task(server.serve([listener]))
    try:
        yield crm
    finally:
        server.should_exit = True
        await running


if __name__ == "__main__":
    Crm().server.run()
