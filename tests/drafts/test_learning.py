import json

import pytest
import yaml

from pillion.drafts.paths import folded, without_id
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


NAMES = "ann bob cat dan eve fay gus hal".split()


@pytest.mark.parametrize(
    ("paths", "patterns"),
    [
        ([f"repos/{name}/{name}-app/issues/1" for name in NAMES], {"repos/{}/{}/issues/{}"}),
        (["users/ann/posts", *(f"users/{name}" for name in NAMES)], {"users/{}", "users/{}/posts"}),
        ([f"src/{'a/' * n}b.py" for n in range(8)], {"src/**"}),
        (["a/1.json", "a/cus_NffrFeUfNV", "a/1.2.0", "v2/oauth2"], {"a/{}", "v2/oauth2"}),
        ([f"api/{name}" for name in NAMES], {f"api/{name}" for name in NAMES}),
        ([f"orders/1/{name}" for name in NAMES], {f"orders/{{}}/{name}" for name in NAMES}),
    ],
)
def test_values_in_paths_are_folded_and_an_apis_own_words_are_not(paths, patterns):
    shapes = {tuple(map(without_id, path.split("/"))) for path in paths}

    assert {"/".join(pattern) for shape, pattern in folded(shapes).items() if shape} == patterns


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_tools_are_learned_at_the_url_that_rules_name(sidecar, transport):
    async with serving(transport) as crm:
        monitor_bot(sidecar)
        sidecar.configure(connectors={"crm": {"type": "http", "base_url": crm.url}})
        await sidecar.start()

        async def work():
            async with mcp_client(sidecar, crm.url, "legacy") as client:
                return text_of(await client.call_tool("get_customer", {"id": 1}))

        assert "***" not in await work()
        learned = (await sidecar.cli("learn")).out
        (sidecar.rules.parent / "people.yaml").write_text(PEOPLE)
        assert not (await sidecar.reload(learned))["error"]
        assert "***" in await work()

    assert [each["match"] for each in yaml.safe_load(learned)["capabilities"].values()] == [
        {"url": crm.url, "tool": "get_customer"}
    ]


async def test_a_draft_keeps_to_the_rules_and_tests_that_exist(sidecar, shop):
    forbidden = {"agent": "bot", "call": f"DELETE {shop.url('/orders/7')}", "expect": "not_allowed"}
    theirs = rule(shop.url("/staff"), roles=["sales"], mask={"fields": ["pay"]})
    agent = await sidecar.start({"tests": [forbidden]}, theirs=theirs, files=rule(shop.url("/files/{id}"), "GET"))
    await agent.delete(shop.url("/orders/8"))
    for path in "/files/a%2Fb", "/staff", "/long/" + "x" * 3000 + "/y":
        await agent.get(shop.url(path))
    for sql in "/* a */ SELECT 1 FROM a WHERE n = 13800138000", f"SELECT 1 FROM b WHERE n IN ({'1, ' * 900}1)":
        await agent.post(shop.url("/read"), json={"sql": sql})
    for sql in "SELECT 1 FROM a", "DELETE FROM a":
        await agent.post(shop.url("/mixed"), json={"sql": sql})

    learned = (await sidecar.cli("learn")).out

    rules = yaml.safe_load(learned)["capabilities"]
    assert rules.keys() == {"get_staff", "get_long", "post_read", "post_mixed"}
    assert "forbidden by the test" in learned and "would tie with files" in learned and "were refused" in learned
    assert rules["get_staff"]["mask"] == {"fields": ["pay"]} and rules["get_long"]["match"]["url"].endswith("/**")
    assert rules["post_read"]["sql"]["tables"] == ["a", "b"] and "sql" not in rules["post_mixed"]
    (sidecar.rules.parent / "learned.yaml").write_text(learned)
    assert "ok: " in (await sidecar.cli("check")).out


async def test_replay_of_the_same_rules_finds_no_change(sidecar, shop):
    agent = await sidecar.start(
        save=rule(shop.url("/save"), "POST", approval="none", mask={"response": ["phone"]}),
        form=rule(shop.url("/form"), "POST", approval="none", when="args.n == '1'"),
    )
    for phone in "13800138000", "138****8000":
        await agent.post(shop.url("/save"), json={"phone": phone})
    for _ in "sent", "answered from the store":
        await agent.post(shop.url("/form"), files={"n": (None, "1")})
    await agent.post(shop.url("/save"), headers={"pillion-callback": shop.url("/done")})
    await sidecar.operator.post("/agents/bot/degrade", json={"to": "block"})
    await agent.get(shop.url("/nowhere"))

    assert "6 call(s): 0 changed, 3 the same, 3 cannot" in (await sidecar.cli("replay", "--rules", "rules")).out
