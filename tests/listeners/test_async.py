import pytest
from standardwebhooks import Webhook

from tests.support.sidecar import eventually, rule, served

ASYNC = {"prefer": "respond-async"}


async def task(sidecar, receipt, wait=10):
    return (await sidecar.direct().get(f"/tasks/{receipt.json()['task_id']}?wait={wait}")).json()


async def test_a_read_is_taken_at_once_and_its_result_is_masked_and_private(sidecar, shop):
    agent = await sidecar.start(get=rule(shop.url("/*"), "GET", mask={"response": ["all"], "fields": ["state"]}))
    shop.answers("/order", {"phone": "13800138000"})
    shop.drops("/broken")

    receipt = await agent.get(shop.url("/order"), headers={"prefer": "respond-async, return=minimal"})

    assert (receipt.status_code, receipt.json()["state"]) == (202, "pending")
    assert (await task(sidecar, receipt))["result"] == {"phone": "138****8000"}
    assert shop.requests[0].headers["prefer"] == "return=minimal" and b"13800138000" not in sidecar.stored_bytes()
    for method in "GET", "DELETE":
        assert (await sidecar.direct("other").request(method, receipt.headers["location"])).status_code == 404
    failed = await task(sidecar, await agent.get(shop.url("/broken"), headers=ASYNC))
    assert (failed["state"], failed["error"]["code"]) == ("failed", "upstream_failed")
    assert (await agent.put(shop.url("/order"), headers=ASYNC)).status_code == 403


async def test_a_write_is_one_task_however_it_is_repeated(sidecar, shop):
    sidecar.configure(connectors={"shop": {"type": "http", "base_url": shop.origin}})
    write = {"request": {"method": "POST", "path": "/t"}}
    await sidecar.start(add=served("shop", **write, approval="none"), held=served("shop", **write))
    shop.stalls("/t")

    receipts = [await sidecar.invoke("add", ASYNC) for _ in range(2)]
    await shop.arrived.wait()
    too_late = await sidecar.direct().delete(receipts[0].headers["location"])
    shop.released.set()

    assert receipts[0].json()["task_id"] == receipts[1].json()["task_id"] and too_late.json()["state"] == "running"
    assert (
        (await sidecar.invoke("add")).json()["result"] == (await task(sidecar, receipts[0]))["result"] == {"late": True}
    )
    assert (await sidecar.invoke("held", ASYNC)).status_code == 428 and len(shop.requests) == 1


async def test_a_running_read_can_be_canceled(sidecar, shop):
    agent = await sidecar.start(get=rule(shop.url("/slow"), "GET"))
    shop.stalls("/slow")
    receipt = await agent.get(shop.url("/slow"), headers=ASYNC)
    await shop.arrived.wait()

    assert (await task(sidecar, receipt, wait=0))["state"] == "running"
    assert (await sidecar.direct().delete(receipt.headers["location"])).json()["state"] == "canceled"
    await eventually(lambda: any(each["notes"].get("async") for each in sidecar.records()))
    assert (await task(sidecar, receipt))["state"] == "canceled"


@pytest.mark.parametrize(("method", "state", "sent"), [("GET", "succeeded", 2), ("POST", "unknown", 1)])
async def test_after_a_crash_a_read_is_run_again_and_a_write_is_not(sidecar, shop, method, state, sent):
    agent = await sidecar.spawn(any=rule(shop.url("/slow"), approval="none"))
    shop.stalls("/slow")
    receipt = await agent.request(method, shop.url("/slow"), headers=ASYNC)
    await shop.arrived.wait()

    await sidecar.kill()
    shop.released.set()
    await sidecar.spawn()

    assert ((await task(sidecar, receipt))["state"], len(shop.requests)) == (state, sent)


async def test_a_callback_is_signed_masked_retried_and_only_where_allowed(sidecar, shop, bank, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", secret := "whsec_c2VjcmV0LW9mLXRoZS1ob29r")
    callback = {"url": bank.url("/done/*"), "secret_env": "HOOK_SECRET"}
    agent = await sidecar.start(get=rule(shop.url("/order"), "GET", callback=callback, mask={"response": ["phone"]}))
    shop.answers("/order", {"phone": "13800138000"})
    bank.answers("/done/1", status=500)

    elsewhere = await agent.get(shop.url("/order"), headers=ASYNC | {"pillion-callback": bank.url("/done/../admin")})
    receipt = await agent.get(shop.url("/order"), headers=ASYNC | {"pillion-callback": bank.url("/done/1")})
    await eventually(lambda: len(bank.requests) == 2)

    told = Webhook(secret).verify(bank.requests[1].body, dict(bank.requests[1].headers))
    assert (told["task_id"], told["result"]) == (receipt.json()["task_id"], {"phone": "138****8000"})
    assert elsewhere.json()["code"] == "not_allowed" and len(shop.requests) == 1
