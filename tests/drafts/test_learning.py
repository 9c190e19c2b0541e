import json

import yaml

from tests.guards.test_monitoring import monitor_bot
from tests.support.mcp_client import mcp_client, text_of
from tests.support.mcp_server import serving
from tests.support.sidecar import PEOPLE, rule


async def test_learned_rules_pass_check_and_allow_the_traffic_that_they_came_from(sidecar, shop):
    async with serving() as crm:
        monitor_bot(sidecar)
        sidecar.configure(
            connectors={
                name: {"type": "http", "base_url": url} for name, url in (("shop", shop.origin), ("crm", crm.url))
            }
        )
        agent = await sidecar.start()
        shop.answers("/v1/orders/7", {"email": "someone@mail.example"})

        async def work():
            paths = "/v1/orders/7", "/v1/orders/0b9f6a52-1c1e-4a7b-9d55-3f2a7c1d9e10", "/users/13800138000/notes/2?q=1"
            answers = [await agent.get(shop.url(path)) for path in paths] + [
                await agent.post(shop.url("/tickets"), json={})
            ]
            for sql in (
                "SELECT * FROM orders o JOIN sales.items i ON true",
                "WITH x AS (SELECT 1 FROM users) SELECT * FROM x",
            ):
                answers.append(await agent.post(shop.url("/query"), json={"sql": sql}))
            async with mcp_client(sidecar, crm.url) as client:
                assert "Sample" in text_of(await client.call_tool("get_customer", {"id": 1}))
            assert all(answer.is_success for answer in answers)

        await work()
        learned = (await sidecar.cli("learn")).out
        (sidecar.rules.parent / "people.yaml").write_text(PEOPLE)
        assert not (await sidecar.reload(learned))["error"]
        await work()

    rules = yaml.safe_load(learned)["capabilities"]
    assert {name: each["match"]["url"].split("/", 3)[3] for name, each in rules.items()} == {
        "get_customer": "mcp", "get_v1_orders": "v1/orders/{id}", "get_users_notes": "users/{id}/notes/{id2}", "post_tickets": "tickets", "post_query": "query",
    }  # fmt: skip
    assert rules["post_query"]["sql"]["tables"] == ["orders", "sales.items", "users"]
    assert (rules["get_v1_orders"]["mask"], rules["get_customer"]["mask"]) == (
        {"response": ["email"]},
        {"response": ["phone"]},
    )
    assert "no call that the rules lack" in (await sidecar.cli("learn")).out


async def test_replay_tells_what_would_change_and_what_it_cannot_judge(sidecar, shop):
    pay, same = rule(shop.url("/pay"), "POST", approval="none"), rule(shop.url("/same"))
    agent = await sidecar.start(pay=pay, same=same)
    for body in {"n": 1}, {"n": 9}, {"n": 1, "phone": "13800138000"}, {"pad": "x " * 4000, "n": 1}:
        await agent.post(shop.url("/pay"), json=body)
    for url in shop.url("/same"), shop.url("/new"), f"{sidecar.origin}/capabilities":
        await agent.get(url)
    await sidecar.stop()
    sidecar.write(pay=pay | {"when": "args.n < 5"}, same=same, new=rule(shop.url("/new")))

    ran = await sidecar.cli("replay", "--rules", "rules", "--json")

    changes = [(each["was"], each["now"]) for each in map(json.loads, ran.out.splitlines())]
    assert changes == [("allow", "bad_arguments"), ("allow", None), ("allow", None), ("not_allowed", "allow")]
    assert "6 call(s): 2 changed, 2 the same, 2 cannot" in ran.err and len(shop.requests) == 5
