import pytest

from tests.support.raw import wire_to
from tests.support.sidecar import rule


@pytest.fixture
async def direct(sidecar, shop):
    sidecar.configure(connectors={"crm": {"type": "http", "base_url": shop.url("/api")}})
    await sidecar.start(
        read=rule(shop.url("/**"), "GET"), save=rule(shop.url("/api/x"), "POST", mask={"response": "phone"})
    )
    return sidecar.direct()


async def test_a_connectors_route_is_judged_as_the_url_it_resolves_to(direct, shop):
    assert (await direct.get("/to/crm/a%20b?q=1")).status_code == 200
    assert (await direct.delete("/to/crm/a")).json()["code"] == "not_allowed"

    [seen] = shop.requests
    assert seen.target == "/api/a%20b?q=1"
    assert "authorization" not in seen.headers


@pytest.mark.parametrize("path", ["/to/crm/../secret", "/to/crm/%2e%2e/secret", "/to/crm/..%2fsecret", "/to/nope/"])
async def test_no_path_leaves_the_base_url(direct, sidecar, shop, path):
    async with wire_to(sidecar.port) as wire:
        answer = await wire.ask(f"GET {path} HTTP/1.1", "Authorization: Bearer token-of-bot")

    assert answer.status in (400, 403)
    assert not shop.requests


async def test_a_direct_route_asks_for_a_bearer_token(direct, sidecar):
    answer = await sidecar.direct(None).get("/to/crm/a")

    assert (answer.status_code, answer.json()["code"]) == (401, "unknown_agent")
    assert answer.headers["www-authenticate"].startswith("Bearer")


async def test_a_proxy_request_for_the_listener_itself_is_a_direct_route(direct, sidecar):
    assert (await sidecar.agent.get(f"{sidecar.origin}/to/crm/a")).status_code == 200
    assert (await direct.get("/nothing")).status_code == 404


async def test_an_agent_follows_its_own_task_and_no_other(direct, sidecar, shop):
    shop.answers("/api/x", {"phone": "13800138000"})
    task = "/tasks/" + (await direct.post("/to/crm/x", json={})).json()["task_id"]
    assert (await direct.get(task)).json()["state"] == "pending"
    assert (await sidecar.direct("other").get(task)).status_code == 404

    await sidecar.operator.post(f"{task}/approve")

    done = (await direct.get(task)).json()
    assert (done["state"], done["result"]) == ("succeeded", {"phone": "138****8000"})


async def test_a_withdrawn_write_cannot_be_approved(direct, sidecar, shop):
    task = "/tasks/" + (await direct.post("/to/crm/x", json={})).json()["task_id"]

    assert (await direct.delete(task)).json()["state"] == "canceled"
    assert (await sidecar.operator.post(f"{task}/approve")).status_code == 409
    assert not shop.requests
