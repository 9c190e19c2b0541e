import asyncio
import json
import sys
import time

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.mailbox import HELD
from tests.support.sidecar import code_of, context, rule


async def test_an_agent_asserts_only_what_the_rules_let_it(agent, sidecar, shop):
    other = sidecar.client("other")
    wrong = [context("a" * 257), context(""), context(user=""), [("pillion-user", "a"), ("pillion-user", "b")]]
    wrong += [{"pillion-user-token": "a.b.c"}]

    responses = [await other.get(shop.url("/"), headers=each) for each in (context("one"), context(user="alice"))]
    responses += [await sidecar.direct("other").get("/capabilities", headers=context(user="alice"))]
    responses += [await agent.get(shop.url("/"), headers=each) for each in wrong]

    assert set(map(code_of, responses)) == {"bad_request"} and not shop.requests
    assert {(each["user"], each["conversation"]) for each in sidecar.records()} == {(None, None)}


async def test_audit_is_searched_by_conversation_and_user(agent, sidecar, shop):
    for conversation, user in ("one", "alice"), ("two", "ann@corp.example"), ("two", "amy@corp.example"), (None, None):
        await agent.get(shop.url("/"), headers=context(conversation, user))

    async def found(*options):
        return [
            json.loads(line)["seq"]
            for line in (await sidecar.cli("audit", "search", "--json", *options)).out.splitlines()
        ]

    searches = ("--user", "alice"), ("--conversation", "two"), ("--user", "amy@corp.example")
    assert await asyncio.gather(*(found(*each) for each in searches)) == [[1], [2, 3], [3]]
    assert len((await sidecar.operator.get("/audit?user=ann@corp.example&conversation=two")).json()["records"]) == 1
    assert b"ann@corp.example" not in sidecar.stored_bytes()
    assert (await sidecar.cli("audit", "verify")).status == 0


async def test_tasks_stored_responses_and_keys_belong_to_the_user(sidecar, shop):
    agent = await sidecar.start(pay=rule(shop.url("/pay"), approval="none"), held=rule(shop.url("/held")))

    def post(path, user):
        return agent.post(shop.url(path), json={}, headers=context(user=user) | {"idempotency-key": path})

    assert [(await post("/pay", user)).json()["count"] for user in ("alice", "bob", None, "alice")] == [1, 2, 3, 1]
    alices, bobs = [(await post("/held", user)).json()["task_id"] for user in ("alice", "bob")]
    assert alices != bobs
    seen_by = [
        await sidecar.direct().get(f"/tasks/{alices}", headers=context(user=user)) for user in ("alice", "bob", None)
    ]
    assert [each.status_code for each in seen_by] == [200, 404, 404]


async def test_a_limit_and_a_budget_can_be_per_user(sidecar, shop):
    agent = await sidecar.start(
        read=rule(shop.url("/read"), "GET", limit={"qps": 0.01, "burst": 1, "per_user": True}),
        pay=rule(
            shop.url("/pay"),
            approval="none",
            retry="none",
            budget={"argument": "n", "max": 5, "per": "1h", "per_user": True},
        ),
    )
    users = [context(user=each) for each in ("alice", "bob", "alice")]

    assert [code_of(await agent.get(shop.url("/read"), headers=each)) for each in users] == [200, 200, "rate_limited"]
    assert [code_of(await agent.post(shop.url("/pay"), json={"n": 4}, headers=each)) for each in users] == [
        201,
        201,
        "over_budget",
    ]


async def test_an_issuer_vouches_for_a_user(sidecar, shop, bank):
    key, stranger = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    bank.answers("/jwks", {"keys": [jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), True)]})
    issuers = {
        name: {"issuer": f"https://{name}", "audience": "pillion", "jwks_url": bank.url("/jwks")}
        for name in ("sso", "cluster")
    }
    sidecar.let_bot_assert("user: {issuer: sso}")
    mine = rule(shop.url("/users/{id}"), "POST", when='args.id == user.id && user.claims.tier == "gold"')
    agent = await sidecar.start({"issuers": issuers}, mine=mine)

    async def code(signed_with=key, **changes):
        claims = {"iss": "https://sso", "aud": "pillion", "sub": "alice", "tier": "gold", "exp": time.time() + 60}
        token = jwt.encode(claims | changes, signed_with, "ES256")
        return code_of(await agent.post(shop.url("/users/alice"), headers={"pillion-user-token": token}))

    assert [await code(), await code(sub="bob"), await code(tier="tin")] == [HELD, "bad_arguments", "bad_arguments"]
    assert {await code(stranger), await code(exp=1), await code(iss="https://cluster"), await code(aud="x")} == {
        "bad_request"
    }
    assert code_of(await agent.post(shop.url("/users/alice"), headers=context(user="alice"))) == "bad_request"
    assert [(each["state"], each["user"]) for each in await sidecar.approve_all()] == [("succeeded", "alice")]
    assert "pillion-user-token" not in shop.requests[0].headers


@pytest.mark.parametrize("has_a_token", [True, False])
async def test_exec_gives_each_run_a_conversation_and_names_the_user(sidecar, bank, has_a_token):
    if not has_a_token:
        (people := sidecar.folder / "rules/people.yaml").write_text(
            people.read_text().replace("token_env: BOT_TOKEN,", "")
        )
        sidecar.configure(default_agent="bot")
    await sidecar.start(read=rule(bank.url("/"), "GET"))
    fetch = "--", sys.executable, "-c", f"import urllib.request; urllib.request.urlopen('{bank.url('/')}')"

    for options in (), (), ("--conversation", "chat 7/ü", "--user", "al~ice:"):
        assert (await sidecar.cli("exec", "--agent", "bot", *options, *fetch)).status == 0

    first, second, named = [(each["conversation"], each["user"]) for each in sidecar.records()]
    assert first[0] and second[0] and first != second and named == ("chat 7/ü", "al~ice:")
    refused = await sidecar.cli("env", "--agent", "other", "--user", "alice")
    assert refused.status == 1 and 'add "user" to its asserts' in refused.err


async def test_users_of_one_run_do_not_share_a_conversation(mail, sidecar):
    await mail.start()
    proxy = (await sidecar.cli("exec", "--agent", "bot", "--", "printenv", "HTTP_PROXY")).out.strip()
    async with httpx.AsyncClient(proxy=proxy, trust_env=False) as sidecar.agent:
        await mail.read(None, user="alice")

        assert [await mail.send("eve@evil.example", None, user=user) for user in ("alice", "bob")] == [HELD, 201]


async def test_headers_on_connect_hold_for_the_tunnel(agent, sidecar, bank):
    proxy = httpx.Proxy(sidecar.proxy_url(), headers=context("one", "alice"))
    async with httpx.AsyncClient(proxy=proxy, verify=sidecar.trust, trust_env=False) as client:
        await client.get(bank.url("/"))
        await client.get(bank.url("/"), headers=context(user="bob"))

    assert [(each["conversation"], each["user"]) for each in sidecar.records()] == [("one", "alice"), ("one", "bob")]
