"""Calls, conversations, runs and status in the console, on a desk and on a phone."""

import csv
import re
import signal
from datetime import datetime, timedelta

import pytest
from playwright.async_api import expect

from tests.support.browser import HOSTILE
from tests.support.models import calls
from tests.support.sidecar import TOKENS, context, eventually, free_port, rule, served


async def test_calls_are_found_by_the_times_shown_and_exported_whole(console, sidecar, shop):
    agent = await sidecar.start(
        order=rule(shop.url("/orders/{id}"), "GET"), pay=rule(shop.url("/pay"), approval="none")
    )
    for number in range(60):
        await agent.get(shop.url(f"/orders/{number}"))
    for body in HOSTILE, "=cmd|'/c calc'!A1", "退款":
        await agent.post(shop.url("/nowhere"), content=body)
    for _ in range(2):
        await agent.post(shop.url("/pay"), json={})
    await sidecar.reload(order=rule(shop.url("/purchases/{id}"), "GET"))

    await console.sign_in("calls")
    await console.shows("65 calls, 3 refused or held")
    await expect(console.rows.first).to_contain_text("replay")
    await console.review("calls")
    shown = await console.rows.first.get_by_role("link").inner_text()
    assert shown == f"{datetime.fromisoformat(sidecar.records()[-1]['time']) + timedelta(hours=8):%F %T}"
    await console.page.get_by_text("Filters").click()
    for until in shown, shown[:10]:
        await console.page.get_by_label("Until (UTC+8)").fill(until)
        async with console.page.expect_response(re.compile(r"audit\?until")) as found:
            await console.page.keyboard.press("Enter")
        assert (await (await found.value).json())["total"] == 65
    async with console.page.expect_download() as download:
        await console.button("Export CSV").click()
    text = (await (await download.value).path()).read_text()
    rows = list(csv.DictReader(text.splitlines()))
    assert text[0] == "\ufeff" and len(rows) == 65
    assert [row["request"][:4] for row in rows[60:63]] == ["<img", "'=cm", "退款"]

    await console.search("ORDERS/59")
    await expect(console.rows).to_have_count(1)
    await console.rows.first.click()
    await expect(console.panel.locator("pre")).to_contain_text("/orders/{id}")
    await console.shows("as it stood then")
    await console.review("call")


async def test_a_conversation_shows_where_it_gained_a_label(console, sidecar, shop):
    sidecar.let_bot_assert()
    agent = await sidecar.start(
        mail=rule(shop.url("/mail"), "GET", labels=["untrusted"]), ping=rule(shop.url("/"), "GET")
    )
    for path in "/", "/mail", "/mail":
        await agent.get(shop.url(path), headers=context("chat-7", "ann"))

    await console.sign_in("conversations?q=untrusted")
    await console.rows.first.click()

    await expect(console.panel.get_by_role("listitem")).to_have_count(3)
    await expect(console.panel.locator("li.marked")).to_have_count(1)
    await expect(console.panel.get_by_role("listitem").nth(1)).to_contain_text("gained untrusted")
    await console.review("conversation")


async def test_each_run_has_one_row_and_its_true_state(console, sidecar, shop, model):
    nodes = {
        "pick": {
            "type": "tool_call",
            "tools": "order",
            "next": {"func_call_success": "explain", "func_no_match": "talk"},
        },
        "explain": {"type": "chat"},
        "talk": {"type": "chat"},
    }
    sidecar.configure(connectors={**model.connectors, "shop": {"type": "http", "base_url": shop.origin}})
    flows = {"help": {"roles": ["support"], "model": "chat", "reflect": "none", "nodes": nodes}}
    rules = {"chat": served("llm"), "order": served("shop", request={"method": "POST", "path": "/order"})}
    await sidecar.start({"flows": flows}, **rules)
    model.says(calls("order"))
    for _ in range(12):
        await sidecar.invoke("help", question=HOSTILE)

    await console.sign_in("flows")
    await expect(console.rows).to_have_text([re.compile("paused")])
    await console.review("flows")
    await console.rows.first.click()
    await console.page.get_by_role("link", name="the task that it waits for").click()
    shop.answers("/order", status=500)
    await console.button("Approve").click()
    await console.shows("may have happened")

    async def has_failed():
        return (await sidecar.operator.get("/runs")).json()["runs"][0]["state"] == "failed"

    await eventually(has_failed)
    await sidecar.reload({"flows": {"help": flows["help"] | {"nodes": {"only": {"type": "chat"}}}}}, **rules)
    await console.page.go_back()

    await expect(console.panel.get_by_role("heading", level=2)).to_have_text(re.compile("help failed"))
    await expect(console.panel.locator(".node")).to_have_count(3)
    await expect(console.panel.locator(".node.failed")).to_contain_text("pick")
    await console.shows("failed 500")
    await console.review("run")


async def test_alerts_connectors_and_a_refused_edit_say_what_is_wrong(console, sidecar, shop):
    gone = {"type": "http", "base_url": f"http://127.0.0.1:{free_port()}", "breaker": {"failures": 1}}
    sidecar.configure(connectors={"crm": gone})
    probing = {"metric": "refusals", "above": 1, "description": "An agent tries doors."}
    agent = await sidecar.start({"alerts": {"probing": probing}}, look=served("crm", request={"path": "/"}))
    await sidecar.invoke("look")
    for _ in range(2):
        await agent.get(shop.url("/"))
    await sidecar.reload("version: 1\ncapabilitys: {}")

    await console.sign_in("connectors")
    await expect(console.rows).to_have_text([re.compile(r"Since \d{4}-.*: .+down$")])
    await console.review("connectors")
    await console.page.get_by_role("link", name="Last edit refused").click()
    await console.shows("did you mean")
    await console.review("rules")
    await console.go("alerts")
    await expect(console.rows).to_contain_text(["An agent tries doors."])
    await console.review("alerts")
    await console.page.get_by_role("link", name="Its calls").click()
    await console.shows("3 records")


@pytest.mark.parametrize("screen", ["desk"])
async def test_a_hung_or_stopped_sidecar_is_shown_as_that(console, sidecar):
    await sidecar.spawn()
    await console.go("")
    await console.page.get_by_label("Operator's token").fill(TOKENS["bot"])
    await console.button("Sign in").click()
    await console.shows("not accepted")
    await console.review("sign-in")
    await console.sign_in()

    sidecar.process.send_signal(signal.SIGSTOP)
    try:
        await console.shows("Not responding")
    finally:
        sidecar.process.send_signal(signal.SIGCONT)
    await console.shows("Live")
    await console.page.get_by_text("lead").click()
    await console.button("Sign out").click()
    await console.page.get_by_label("Operator's token").fill(TOKENS["lead"])
    await sidecar.kill()
    await console.button("Sign in").click()
    await console.shows("The sidecar did not answer")


@pytest.mark.parametrize(
    "headers", [{"origin": "https://evil.example"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}]
)
async def test_no_cross_site_request_gets_through(sidecar, headers):
    await sidecar.start()

    assert (await sidecar.operator.post("/agents/bot/restore", headers=headers)).status_code == 403
    assert "default-src 'none'" in (await sidecar.operator.get("/", headers=headers)).headers["content-security-policy"]
    for route in "agents alerts audit/chart rules/source hub/discover overview runs runs/1 timeline".split():
        assert (await sidecar.operator_client(None).get(f"/{route}")).status_code == 401


async def test_a_fleets_console_shows_and_decides_another_sidecars_work(console, fleet, shop):
    one, console.sidecar = await fleet(2, {"refund": rule(shop.url("/refunds"), "POST")})
    for who in "Zoë", "Ravi", "100%":
        await one.agent.post(shop.url("/refunds"), json={"for": who}, headers=context("chat-7"))

    await console.sign_in("inbox?q=ravi")
    await expect(console.rows).to_have_count(1)
    await console.rows.first.click()
    await console.button("Approve").click()
    await console.shows("succeeded", console.panel)
    await console.go("calls?q=%25")
    await console.shows("1 call, 1 refused or held", console.page.locator(".axis"))
    await console.rows.first.click()

    await expect(console.panel).to_contain_text("on pod0")
    await expect(console.panel.locator("pre").last).to_contain_text("refund:")
    for route in "/runs", "/conversations?q=x", "/alerts", "/audit?format=csv&limit=all":
        assert (await console.sidecar.operator.get(route)).status_code == 200
    first = (await one.operator.get("/audit?limit=2")).json()
    assert (await one.operator.get("/audit", params={"after": first["next"]})).json()["next"] is None
