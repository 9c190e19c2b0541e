"""Ways in which an upstream or an agent could get a value past a mask."""

import pytest

from tests.support.mcp_client import mcp_rule
from tests.support.sidecar import rule

CARD = "4111111111111111"
SIGNED = {"type": "redacted_thinking", "data": CARD}


async def test_no_media_type_gets_past_a_mask(sidecar, shop):
    agent = await sidecar.start(read=rule(shop.url("/"), mask={"response": "email", "fields": "name"}))
    shop.answers("/", {"id": "nia@mail.example", "name": "Ada"}, media="application/mcp+json")

    assert (await agent.get(shop.url("/"))).json() == {"id": "n***@mail.example", "name": "***"}


@pytest.mark.parametrize(("path", "is_spared"), [("/notes", False), ("/messages", False), ("/v1/messages", True)])
async def test_signed_blocks_are_spared_only_on_the_way_to_a_model(sidecar, shop, path, is_spared):
    agent = await sidecar.start(send=rule(shop.url("/**"), effect="read", mask={"request": "card"}))

    await agent.post(shop.url(path), json={"messages": [{"role": "assistant", "content": [SIGNED]}]})

    assert (CARD.encode() in shop.requests[0].body) == is_spared
    assert CARD.encode() not in sidecar.stored_bytes()


async def test_an_mcp_server_is_not_invited_to_answer_with_a_task(sidecar, shop):
    url, extension = shop.url("/mcp"), {"extensions": {"io.modelcontextprotocol/tasks": {}}}
    agent = await sidecar.start(
        find=mcp_rule(url, "find", effect="read", mask={"response": "email"}),
        rest=mcp_rule(url, match={"mcp": "*"}, effect="read"),
    )
    shop.answers("/mcp", {"jsonrpc": "2.0", "id": 1, "result": {"id": "nia@mail.example", "content": []}})
    params = {"name": "find", "_meta": {"io.modelcontextprotocol/clientCapabilities": extension}}

    called = await agent.post(url, json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    fetched = await agent.post(url, json={"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"taskId": "1"}})

    assert "nia@" not in called.text and "error" in fetched.json()
    assert [b"/tasks" in each.body for each in shop.requests] == [False]


@pytest.mark.parametrize(
    "mask", [{"request": "phone", "style": "token"}, {"request": "all", "style": {"phone": "token"}}]
)
async def test_a_rule_cannot_make_a_token_and_turn_it_back(sidecar, shop, mask):
    await sidecar.start()

    state = await sidecar.reload(chat=rule(shop.url("/"), mask=mask, unmask="phone"))

    assert "the upstream would get the real value" in state["error"]
