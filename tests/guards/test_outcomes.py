"""What an agent is told of a write is what became of it."""

import re

import pytest

from tests.support.mcp_client import mcp_client, mcp_rule
from tests.support.mcp_server import serving
from tests.support.sidecar import code_of, served


@pytest.mark.parametrize(("status", "told", "state", "sent"), [(303, 200, "succeeded", 1), (307, 502, "failed", 2)])
async def test_a_redirected_write(sidecar, shop, status, told, state, sent):
    sidecar.configure(connectors={"shop": {"type": "http", "base_url": shop.origin}})
    await sidecar.start(order=served("shop", request={"method": "POST", "path": "/orders"}, approval="none"))
    shop.answers("/orders", status=status, headers={"location": "/orders/7"})

    assert [code_of(await sidecar.invoke("order")) for _ in range(2)] == [told, told]
    assert {task["state"] for task in (await sidecar.operator.get("/tasks")).json()["tasks"]} == {state}
    assert len(shop.requests) == sent


@pytest.mark.parametrize("is_proxied", [True, False])
async def test_a_model_is_told_of_a_replay_and_can_repeat_a_call_on_purpose(sidecar, is_proxied):
    async def refund(amount, **more):
        return " ".join(each.text for each in (await client.call_tool("refund", {"amount": amount, **more})).content)

    def as_advised(text):
        return dict(re.findall(r'extra argument "(\w+)": "(\w+)"', text))

    async with serving() as crm:
        sidecar.configure(connectors={"crm": {"type": "mcp", "url": crm.url}})
        await sidecar.start(
            refund=mcp_rule(crm.url, "refund", approval="none") if is_proxied else served("crm", approval="none")
        )
        async with mcp_client(sidecar, crm.url if is_proxied else None) as client:
            assert await refund(1) == "refund 1"
            assert "is a replay" in (replay := await refund(1))
            assert await refund(1, **as_advised(replay)) == "refund 2"
            assert "is a replay" in await refund(1, **as_advised(replay))
            assert await refund(5) == "refund 3"
            assert "possible_duplicate" in (refusal := await refund(1)) and "header" not in refusal
            assert await refund(1, **as_advised(refusal)) == "refund 4"


async def test_a_learned_call_to_a_model_is_a_read(sidecar, shop):
    agent = await sidecar.start()
    await agent.post(shop.url("/v1/chat/completions"), json={"messages": []})

    agent = await sidecar.reload((await sidecar.cli("learn")).out) and agent

    assert [(await agent.post(shop.url("/v1/chat/completions"), json={})).json()["count"] for _ in range(2)] == [1, 2]
    assert "read: 120s" in sidecar.rules.read_text()
