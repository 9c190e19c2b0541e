from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from tests.support.sidecar import TOKENS


@asynccontextmanager
async def mcp_client(sidecar, url=None, mode="auto", agent="bot", **options):
    """The official client: through the proxy to `url`, or else at Pillion's own /mcp."""

    def http_client(**_):
        way = {"proxy": sidecar.proxy_url(agent)} if url else {"headers": {"authorization": f"Bearer {TOKENS[agent]}"}}
        return httpx2.AsyncClient(trust_env=False, timeout=20, **way)

    async with http_client() as http:
        if url and url.endswith("/sse"):
            transport, mode = sse_client(url, httpx_client_factory=http_client), "legacy"
        else:
            transport = streamable_http_client(url or f"{sidecar.origin}/mcp", http_client=http)
        async with Client(transport, mode=mode, cache=None, **options) as client:
            yield client


def mcp_rule(url, tool=None, match=None, **keys):
    return {"match": {"url": url, **({"tool": tool} if tool else match)}, "roles": ["support"], **keys}


def text_of(result):
    return result.content[0].text


async def tool_names(client):
    return sorted(tool.name for tool in (await client.list_tools()).tools)
