import pytest

from tests.support.sidecar import TOKENS, code_of, eventually, rule


def rules(shop):
    return {"any": rule(shop.url("/ok/*"), approval="none", loop="none"), "also": rule(shop.url("/also"))}


@pytest.mark.parametrize(
    ("alert", "calm", "last"),
    [
        ({"metric": "calls", "above": 2}, ["/ok/1"] * 2, "/ok/1"),
        ({"metric": "refusals", "above": 1}, ["/no", "/ok/1", "/ok/sick"], "/no"),
        ({"metric": "failure_rate", "above": 0.5, "min_calls": 2}, ["/ok/sick", "/ok/1"], "/ok/sick"),
        ({"metric": "resources", "above": 2}, ["/ok/1", "/ok/2", "/ok/1"], "/ok/3"),
        ({"metric": "capabilities", "above": 1}, ["/ok/1", "/ok/2"], "/also"),
    ],
)
async def test_an_alert_fires_past_its_mark_tells_people_and_degrades_that_agent(
    sidecar, shop, bank, alert, calm, last
):
    hook = {"url": bank.url("/chat"), "secret_env": "SHOP_KEY"}
    alert = alert | {"notify": "chat", "degrade": {"to": "block"}}
    agent = await sidecar.start({"alerts": {"odd": alert}, "webhooks": {"chat": hook}}, **rules(shop))
    shop.answers("/ok/sick", status=500)

    for path in *calm, last:
        await agent.get(shop.url(path))
    await bank.arrived.wait()

    assert (await agent.get(shop.url("/ok/1"))).json()["code"] == "agent_degraded"
    assert [each["code"] for each in sidecar.records()].count("agent_degraded") == 1
    assert (await sidecar.direct("other").get("/capabilities")).is_success
    assert [(each["alert"], each["degraded"]) for each in bank.received("/chat")] == [("odd", "block")]


async def test_a_degradation_by_hand_holds_at_once_and_through_a_restart(sidecar, shop):
    agent = await sidecar.start(**rules(shop))
    lead = {"PILLION_TOKEN": TOKENS["lead"]}

    assert "read_only until" in (await sidecar.cli("agents", "degrade", "bot", "--to", "read_only", env=lead)).out
    await sidecar.stop()
    agent = await sidecar.start()
    assert [(await agent.request(method, shop.url("/ok/1"))).status_code for method in ("GET", "POST")] == [200, 403]

    await sidecar.operator.post("/agents/bot/degrade", json={"to": "throttle", "qps": 0.01})
    assert [(await agent.post(shop.url("/ok/1"))).status_code for _ in range(2)] == [201, 429]
    assert (await sidecar.cli("agents", "restore", "bot", env=lead)).out == "bot: normal\n"
    assert (await agent.get(shop.url("/ok/1"))).is_success


async def test_a_short_degradation_by_an_alert_leaves_an_operators_longer_one(sidecar, shop):
    async def standing():
        return (await sidecar.operator.get("/agents")).json()["agents"][0]["degraded"]

    async def is_the_operators():
        return (await standing())["by"] == "lead"

    alert = {"metric": "calls", "above": 1, "degrade": {"to": "block", "for": "2s"}}
    agent = await sidecar.start({"alerts": {"busy": alert}}, anything=rule(shop.url("/"), approval="none"))
    await sidecar.operator.post("/agents/bot/degrade", json={"to": "read_only", "for": "30d"})
    for _ in range(2):
        await agent.get(shop.url("/"))
    assert (await standing())["to"] == "block"

    await eventually(is_the_operators)

    assert code_of(await agent.post(shop.url("/"))) == "agent_degraded"


@pytest.mark.parametrize(
    ("status", "said"), [(200, {"errcode": 310000, "errmsg": "no"}), (200, {"code": 19021, "msg": "no"}), (429, {})]
)
async def test_a_notice_that_a_chat_service_did_not_take_is_sent_again(sidecar, shop, bank, status, said):
    bank.answers("/chat", said, status, {"Retry-After": "1"})
    alert = {"metric": "refusals", "above": 0, "notify": "chat"}
    agent = await sidecar.start(
        {"alerts": {"odd": alert}, "webhooks": {"chat": {"url": bank.url("/chat"), "secret_env": "SHOP_KEY"}}}
    )

    await agent.get(shop.url("/no"))

    await eventually(lambda: len(bank.requests) == 2)
    assert bank.requests[0].headers["user-agent"] == "pillion"
