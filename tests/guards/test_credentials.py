import asyncio
import gzip
import os
from urllib.parse import quote

import pytest

from tests.support.sidecar import rule


@pytest.fixture
async def agent(sidecar, shop):
    return await sidecar.start(
        read=rule(shop.url("/"), headers={"X-Api-Key": {"value_env": "SHOP_KEY"}}, identify=True)
    )


async def test_the_rules_key_replaces_the_agents_and_names_the_caller(agent, shop):
    await agent.get(shop.url("/"), headers={"x-api-key": "mine", "pillion-agent": "admin"})

    assert shop.requests[0].headers.getall("x-api-key") == [os.environ["SHOP_KEY"]]
    assert shop.requests[0].headers.getall("pillion-agent") == ["bot"]


async def test_an_echoed_key_is_scrubbed_from_headers_and_compressed_bodies(agent, shop):
    key = os.environ["SHOP_KEY"]
    body = gzip.compress(f"bad key {key} in ?k={quote(key, safe='')}".encode())
    shop.answers("/", body, 401, {"content-encoding": "gzip", "x-echo": key})

    answer = await agent.get(shop.url("/"))

    assert answer.text.startswith("bad key ***")
    assert "4711" not in answer.text + answer.headers["x-echo"]


async def test_a_key_that_is_split_over_chunks_is_scrubbed(agent, shop):
    key, go_on = os.environ["SHOP_KEY"].encode(), asyncio.Event()
    shop.streams("/", [b"a " + key[:6], go_on, key[6:] + b" z"], media="text/plain")

    seen = b""
    async with agent.stream("GET", shop.url("/")) as answer:
        async for chunk in answer.aiter_raw():
            seen += chunk
            go_on.set()

    assert seen == b"a " + b"*" * len(key) + b" z"
