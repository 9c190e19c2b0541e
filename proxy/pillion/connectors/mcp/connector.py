"""An MCP server that Pillion holds itself, through the official SDK: a local process, or a remote one."""

import asyncio
import logging
import os
import re
import shutil
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from pillion.connectors.connector import Connector, Invocation, Offer, ToolError, Unavailable
from pillion.connectors.kinds import ConnectorContext
from pillion.connectors.mcp import confinement
from pillion.core.result import Result
from pillion.policy.arguments import plain
from pillion.policy.connectors import McpConfig
from pillion.protocols.http.response import HttpResponse
from pillion.protocols.mcp.listings import all_tools
from pillion.protocols.mcp.results import McpResponse

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_START_WITHIN = 60

_TURNED_DOWN = (-32601, -32602)
_LOST = re.compile("[Ss]ession|[Cc]onnection")  # servers and the SDK have no one code for it

logger = logging.getLogger(__name__)
logging.getLogger("mcp").setLevel(logging.CRITICAL)  # its messages quote what servers send


# The SDK gives a 429 and a 500 the same error, although only one of them may have run the tool.
_responses: ContextVar[list[httpx2.Response]] = ContextVar("responses")


async def _note_response(response: httpx2.Response) -> None:
    if response.request.method == "POST" and b'"tools/call"' in response.request.content:
        _responses.get([]).append(response)


class _SessionExpired(Exception):
    """The server no longer knows the session, so it has not run the call."""


class McpConnector(Connector):
    fault = ""

    def __init__(self, config: McpConfig, context: ConnectorContext) -> None:
        self._config, self._context = config, context
        if config.command and not (shutil.which(program := config.command[0]) or (config.cwd / program).is_file()):
            self.fault = f"its command {program} is not installed"
        self._method = confinement.best_method(confinement.METHODS) if config.command and not config.trusted else ""
        if self._method is None:
            self.fault = (
                "it cannot be confined without user namespaces or Landlock; set trusted: true to run it as it is"
            )
        self._client: Client | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()  # clear while an attempt to connect is under way
        self._ended = asyncio.Event()

    def find_fault(self) -> str:
        return self.fault and f"on this machine, {self.fault}"

    async def capabilities(self) -> Sequence[Offer]:
        async def page_at(cursor: str | None) -> dict[str, Any]:
            with self._reconnecting_after_failure():
                page = await client.list_tools(cursor=cursor)
            return page.model_dump(mode="json", by_alias=True, exclude_unset=True)

        client = await self._connected()
        tools = await all_tools(page_at)
        return [Offer(tool["name"], tool.get("description") or "", tool["inputSchema"], tool) for tool in tools]

    async def invoke(self, invocation: Invocation) -> Result:
        try:
            return await self._call(invocation)
        except _SessionExpired:
            pass
        try:
            return await self._call(invocation)
        except _SessionExpired:
            raise Unavailable("it ends each session at once") from None

    async def _call(self, invocation: Invocation) -> Result:
        try:
            client = await asyncio.wait_for(self._connected(), invocation.timeout * 0.9)
        except TimeoutError:
            raise Unavailable("it is still starting") from None
        _responses.set(responses := list[httpx2.Response]())
        with self._reconnecting_after_failure():
            try:
                result = await client.call_tool(invocation.tool, plain(dict(invocation.arguments)))
            except MCPError as error:
                if error.code in _TURNED_DOWN:
                    raise ToolError(error.message) from None
                if not (responses and (last := responses[-1]).is_client_error):
                    raise
                says_so = last.status_code == 404 or (last.status_code == 400 and "session" in error.message.lower())
                if says_so and "mcp-session-id" in last.request.headers:
                    raise _SessionExpired from None
                reply = HttpResponse.of_json("The server declined the call, and did not run it.", last.status_code)
                reply.headers.update({name: last.headers[name] for name in ["retry-after"] if name in last.headers})
                return reply

        content = result.model_dump(
            mode="json", by_alias=True, exclude_none=True, include={"content", "structured_content", "is_error"}
        )
        return McpResponse.of({"result": content})

    async def health(self) -> None:
        await self.capabilities()

    async def close(self) -> None:
        if self._keeper:
            self._keeper.cancel()
            await asyncio.gather(self._keeper, return_exceptions=True)

    @contextmanager
    def _reconnecting_after_failure(self) -> Iterator[None]:
        ended = self._ended
        try:
            yield
        except Exception as error:
            is_lost = not isinstance(error, ToolError | MCPError) or _LOST.search(str(error))
            if is_lost and ended is self._ended:
                self._client = None
                self._settled.clear()
                ended.set()
            raise

    async def _connected(self) -> Client:
        self._keeper = self._keeper or asyncio.create_task(self._keep())
        await self._settled.wait()
        if not self._client:
            raise Unavailable(self.fault or "it is not running, and is being started again")
        return self._client

    async def _keep(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            self._ended = asyncio.Event()
            self._settled.clear()
            has_started = False
            try:
                async with AsyncExitStack() as stack:
                    async with asyncio.timeout(_START_WITHIN):
                        client = Client(
                            self._watched(self._ended),
                            cache=None,
                            validate_tool_results=False,
                            mode="legacy" if self._config.transport == "sse" else "auto",
                        )
                        self._client = await stack.enter_async_context(client)
                    has_started = True
                    self._settled.set()
                    await self._ended.wait()
                    self._settled.clear()
                    pause = _FIRST_PAUSE / 2
            except Exception as error:
                if pause == _FIRST_PAUSE and not has_started:
                    cause = self.fault or f"{type(error).__name__}; show_stderr: true shows what a local one says"
                    logger.warning(
                        "an MCP server did not start", extra={"connector": self._context.name, "cause": cause}
                    )
                # A session that has ended may fail to close. Its callers wait for the next one.
                (self._settled.clear if has_started else self._settled.set)()
            self._client = None
            await asyncio.sleep(pause := min(pause * 2, _LONGEST_PAUSE))

    @asynccontextmanager
    async def _watched(self, ended: asyncio.Event) -> AsyncIterator[Any]:
        """Wraps the server's stream to notice when it ends.

        The SDK tells only the next caller that a server has gone, and that caller's write would look sent.
        """
        onward, received = anyio.create_memory_object_stream[Any]()

        async def pass_on(reading: Any) -> None:
            with onward, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in reading:
                    await onward.send(message)
            if ended is self._ended and self._client:
                self._settled.clear()
            ended.set()

        async with self._transport() as (reading, writing), anyio.create_task_group() as group:
            group.start_soon(pass_on, reading)
            yield received, writing
            group.cancel_scope.cancel()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        config, context = self._config, self._context
        if config.command:
            given = {"PATH": os.environ.get("PATH", os.defpath)} | {
                name: context.value_of(value) for name, value in config.env.items()
            }
            if self._method is None or not context.confinement:
                raise Unavailable(self.fault)
            program, *arguments = context.confinement.command(self._method, config.command, given)
            server = StdioServerParameters(command=program, args=arguments, env=given, cwd=config.cwd)
            with Path(os.devnull).open("w") as nowhere:
                async with stdio_client(server, sys.stderr if config.show_stderr else nowhere) as streams:
                    yield streams
            return
        headers = {name: context.value_of(value) for name, value in config.headers.items()}

        def http_client(**_: Any) -> httpx2.AsyncClient:
            proxy = config.url and context.forwarder.dialer.egress.proxy_for(config.url)
            return httpx2.AsyncClient(
                headers=headers,
                proxy=proxy.written if proxy else None,
                verify=context.own_trust(),
                trust_env=False,
                event_hooks={"response": [_note_response]},
                timeout=httpx2.Timeout(10, read=None),
            )

        if config.transport == "sse":
            async with sse_client(str(config.url), httpx_client_factory=http_client) as streams:  # type: ignore[arg-type]
                yield streams
        else:
            async with http_client() as client, streamable_http_client(str(config.url), http_client=client) as streams:
                yield streams
