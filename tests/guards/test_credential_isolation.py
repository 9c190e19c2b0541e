"""One agent that acts for several users of an upstream."""

import jwt
import pytest
from aiohttp import web

from tests.support.mcp_client import mcp_rule
from tests.support.sidecar import code_of, rule

ALICE, BOB = {"authorization": "Bearer alice"}, {"authorization": "Bearer bob"}


def token_of(user, issued):
    return {"authorization": "Bearer " + jwt.encode({"sub": user, "iat": issued}, "k" * 32)}


@pytest.mark.parametrize("header", ["authorization", "cookie"])
async def test_each_credential_gets_its_own_write_and_its_own_replay(sidecar, shop, header):
    agent = await sidecar.start(export=rule(url := shop.url("/me/export"), approval="none"))

    counts = [(await agent.post(url, json={}, headers={header: user})).json()["count"] for user in "abab"]

    assert counts == [1, 2, 1, 2]


async def test_a_held_write_is_not_shared(sidecar, shop):
    agent = await sidecar.start(export=rule(url := shop.url("/me/export")))
    first = (await agent.post(url, json={}, headers=ALICE)).json()

    second = (await agent.post(url, json={}, headers=BOB)).json()
    keyed = (await agent.post(url, json={}, headers=BOB | {"idempotency-key": "bob"})).json()

    assert (second["code"], "task_id" in second) == ("possible_duplicate", False)
    assert keyed["code"] == "approval_pending" and keyed["task_id"] != first["task_id"]


@pytest.mark.parametrize("keys", [[{}, {}], [{"idempotency-key": "1"}, {"idempotency-key": "2"}]])
async def test_a_retry_with_a_refreshed_token_is_not_sent_again(sidecar, shop, keys):
    agent = await sidecar.start(pay=rule(url := shop.url("/pay"), approval="none"))
    shop.drops("/pay")
    await agent.post(url, json={}, headers=ALICE | keys[0])

    assert code_of(await agent.post(url, json={}, headers=BOB | keys[1])) == "possible_duplicate"
    assert len(shop.requests) == 1


async def test_the_same_key_fetches_the_response_under_a_new_token(sidecar, shop):
    agent = await sidecar.start(pay=rule(url := shop.url("/pay"), approval="none"))

    for token in ALICE, BOB:
        assert (await agent.post(url, json={}, headers=token | {"idempotency-key": "1"})).json() == {"count": 1}


async def test_the_subject_of_a_jwt_tells_a_retry_from_another_user(sidecar, shop):
    agent = await sidecar.start(pay=rule(url := shop.url("/pay"), approval="none"))

    answers = [await agent.post(url, json={}, headers=token_of(*each)) for each in (("a", 1), ("a", 2), ("b", 2))]

    assert list(map(code_of, answers)) == [201, "possible_duplicate", 201]


async def test_an_mcp_result_stays_with_its_api_key(sidecar, shop):
    agent = await sidecar.start(export=mcp_rule(shop.url("/mcp"), "export", approval="none"))
    shop.answers("/mcp", {"jsonrpc": "2.0", "id": 1, "result": {"content": []}})
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "export"}}

    for key in "aba":
        await agent.post(shop.url("/mcp"), json=message, headers={"x-api-key": key})

    assert [each.headers["x-api-key"] for each in shop.requests] == ["a", "b"]


@pytest.mark.parametrize("scheme", ["NTLM", "Negotiate"])
async def test_a_connection_that_was_signed_in_serves_nobody_else(sidecar, shop, scheme):
    async def sign_in(request):
        return web.Response(status=401 if request.headers.get("authorization") == f"{scheme} 1" else 200)

    shop.on("/", sign_in)
    agent = await sidecar.start(intranet=rule(shop.url("/"), roles=["support", "sales"]))

    await agent.get(shop.url("/"), headers={"authorization": f"{scheme} 1"})
    await sidecar.client("other").get(shop.url("/"))
    await agent.get(shop.url("/"), headers={"authorization": f"{scheme} 3"})
    await agent.get(shop.url("/"))
    await sidecar.client("other").get(shop.url("/"))

    first_leg, stranger, last_leg, *later = (each.port for each in shop.requests)
    assert first_leg == last_leg not in (stranger, *later)
