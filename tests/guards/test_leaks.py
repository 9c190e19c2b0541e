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


@pytest.mark.parametrize(
    ("started", "fetch"),
    [({"task": {"taskId": "t"}}, "tasks/result"), ({"resultType": "task", "taskId": "t"}, "tasks/get")],
)
async def test_an_mcp_task_is_followed_under_its_tools_rule_and_by_its_owner_only(sidecar, shop, started, fetch):
    url = shop.url("/mcp")
    both = {"roles": ["support", "sales"]}
    agent = await sidecar.start(
        find=mcp_rule(url, "find", when="args.n == 1", mask={"response": "email"}, labels=["private"], **both),
        rest=mcp_rule(url, match={"mcp": "*"}, effect="read", **both),
    )

    async def ask(method, result, client=agent, **params):
        shop.answers("/mcp", {"jsonrpc": "2.0", "id": 1, "result": result})
        return (await client.post(url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).json()

    call = {"name": "find", "arguments": {"n": 1}, "task": {}}
    done = {"content": [{"type": "text", "text": "nia@mail.example"}]}
    assert "approval_pending" in str(await ask("tools/call", started, **call))
    await sidecar.approve_all()
    replayed = str((await ask("tools/call", started, **call))["result"])
    assert "'taskId': 't'" in replayed and "this is a replay" in replayed

    fetched = await ask(fetch, done if fetch == "tasks/result" else {"taskId": "t", "result": done}, taskId="t")
    assert "@mail.example" in str(fetched["result"]) and "nia@" not in str(fetched)
    assert sidecar.records()[-1]["capability"] == "find"
    listed = {"tasks": [{"taskId": "t"}, {"taskId": "u"}]}
    assert (await ask("tasks/list", listed))["result"] == {"tasks": [{"taskId": "t"}]}
    assert "error" in await ask(fetch, done, taskId="u")
    assert "error" in await ask(fetch, done, sidecar.client("other"), taskId="t")
    assert len(shop.requests) == 3


@pytest.mark.parametrize(
    "mask", [{"request": "phone", "style": "token"}, {"request": "all", "style": {"phone": "token"}}]
)
async def test_a_rule_cannot_make_a_token_and_turn_it_back(sidecar, shop, mask):
    await sidecar.start()

    state = await sidecar.reload(chat=rule(shop.url("/"), mask=mask, unmask="phone"))

    assert "the upstream would get the real value" in state["error"]
