import csv
import os
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.models import calls
from tests.support.needs import program
from tests.support.sidecar import TOKENS, rule, served

HOSTILE = '<img src=x onerror="document.title=1">'


@pytest.fixture
async def page(sidecar):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program("chromium"))
        page = await browser.new_page(viewport={"width": 1360, "height": 800})
        page.faults, page.console = [], f"http://127.0.0.1:{sidecar.admin_port}/"
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on("console", lambda said: "Content Security" in said.text and page.faults.append(said.text))
        yield page
        await browser.close()


async def sign_in(page, token, at=""):
    await page.goto(page.console + at)
    await page.get_by_label("Operator's token").fill(token)
    await page.get_by_role("button", name="Sign in").click()


async def shot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        await page.screenshot(path=Path(folder) / f"{name}.png")


async def test_an_operator_searches_exports_approves_and_degrades(sidecar, shop, page):
    sidecar.configure(connectors={"crm": {"type": "http", "base_url": shop.origin}})
    probing = {"metric": "refusals", "above": 1}
    agent = await sidecar.start(
        {"alerts": {"probing": probing}},
        order=rule(shop.url("/orders/{id}"), "GET"),
        refund=rule(shop.url("/refunds"), "POST"),
    )
    await agent.get(shop.url("/orders/7"))
    await agent.post(shop.url("/nowhere"), content=HOSTILE)
    await agent.post(shop.url("/nowhere"), content="=cmd|'/c calc'!A1")
    held = await agent.post(
        shop.url("/refunds"), json={"amount": 12345678901234567891, "why": {"text": HOSTILE + "\u202e\ufe0f"}}
    )

    await sign_in(page, TOKENS["bot"])
    await expect(page.get_by_role("alert")).to_contain_text("not accepted")
    await sign_in(page, TOKENS["lead"])
    await expect(page.get_by_text("4 calls, 3 refused", exact=True)).to_be_visible()
    await page.get_by_role("row", name="/orders/7").click()
    await expect(page.locator("pre")).to_contain_text("/orders/{id}")
    await shot(page, "calls")
    await page.get_by_label("Verdict").select_option("refuse")
    await expect(page.locator("tbody tr")).to_have_count(3)
    await page.get_by_role("row", name="/nowhere").last.click()
    await expect(page.locator("pre")).to_have_text(HOSTILE)
    async with page.expect_download() as download:
        await page.get_by_role("button", name="Export CSV").click()
    exported = list(csv.DictReader((await (await download.value).path()).read_text().splitlines()))
    assert [row["request"][:4] for row in exported] == ["<img", "'=cm", '{"am']

    await page.goto(f"{page.console}#inbox/{held.json()['task_id']}")
    await expect(page.locator("dl").last).to_have_text(
        f"amount12345678901234567891why.text{HOSTILE}\\u{{202e}}\\u{{fe0f}}"
    )
    await page.get_by_label("Note").fill("Checked with the customer.")
    await shot(page, "inbox")
    await page.get_by_role("button", name="Approve").click()
    await expect(page.get_by_text("succeeded")).to_be_visible()
    assert len(shop.received("/refunds")) == 1

    await page.get_by_role("link", name="Agents").click()
    row = page.get_by_role("row", name="bot support")
    await row.locator("[name=to]").select_option("block")
    await row.get_by_role("button", name="Degrade").click()
    await expect(row.get_by_role("button", name="Restore")).to_be_visible()
    await expect(row.get_by_role("button", name="Degrade")).to_be_visible()
    await shot(page, "agents")
    assert (await agent.get(shop.url("/orders/7"))).json()["code"] == "agent_degraded"

    await sidecar.reload("version: 1\ncapabilitys: {}")
    for name, text in ("Connectors", "crm"), ("Alerts", "bot set off probing"), ("Rules", "did you mean"):
        await page.get_by_role("link", name=name).click()
        await expect(page.locator("main")).to_contain_text(text)
        await shot(page, name.lower())
    actions = [each["notes"]["action"] for each in sidecar.records(event="operator", operator="lead")]
    assert actions == ["sign in", "export", "show", "approve", "degrade to block"]
    assert not page.faults and await page.title() == "Pillion"


async def test_an_auditor_cannot_decide_and_sees_arguments_masked(sidecar, shop, page):
    agent = await sidecar.start(refund=rule(shop.url("/refunds"), "POST"))
    held = await agent.post(shop.url("/refunds"), json={"phone": "13800138000"})

    await sign_in(page, TOKENS["clerk"], f"#inbox/{held.json()['task_id']}")

    await expect(page.locator("pre")).to_contain_text("138****8000")
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    assert (await sidecar.operator_client("clerk").post("/agents/bot/degrade", json={"to": "block"})).status_code == 403


@pytest.mark.parametrize(
    "headers", [{"origin": "https://evil.example"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}]
)
async def test_no_cross_site_request_gets_through(sidecar, headers):
    await sidecar.start()

    assert (await sidecar.operator.post("/agents/bot/restore", headers=headers)).status_code == 403
    assert "default-src 'none'" in (await sidecar.operator.get("/", headers=headers)).headers["content-security-policy"]
    for route in "/agents", "/alerts", "/audit/chart", "/rules/source", "/hub/discover":
        assert (await sidecar.operator_client(None).get(route)).status_code == 401


async def test_the_first_of_two_approvers_is_not_asked_again(sidecar, shop, page):
    agent = await sidecar.start(refund=rule(shop.url("/refunds"), "POST", approval={"approvers": 2}))
    held = await agent.post(shop.url("/refunds"), json={})
    await sign_in(page, TOKENS["lead"], f"#inbox/{held.json()['task_id']}")

    await page.get_by_role("button", name="Approve").click()

    await expect(page.get_by_text("you approved")).to_be_visible()
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)


async def test_a_flow_is_drawn_and_a_run_is_shown_step_by_step(sidecar, shop, model, page):
    nodes = {
        "pick": {
            "type": "tool_call",
            "tools": "device",
            "next": {"func_call_success": "explain", "func_no_match": "talk", "error": "sorry"},
        },
        "explain": {"type": "chat", "next": {"error": "sorry"}},
        "talk": {"type": "chat"},
        "sorry": {"type": "template", "value": "Sorry."},
    }
    sidecar.configure(connectors={**model.connectors, "shop": {"type": "http", "base_url": shop.origin}})
    flows = {"help": {"roles": ["support"], "model": "chat", "nodes": nodes}}
    await sidecar.start({"flows": flows}, chat=served("llm"), device=served("shop", request={"path": "/device"}))
    model.says(calls("device"))
    await sidecar.invoke("help", question=HOSTILE)

    await sign_in(page, TOKENS["lead"], "#flows")
    await expect(page.get_by_role("img", name="The flow help").locator("rect")).to_have_count(4)
    await page.get_by_role("row", name="pick → explain").click()

    await expect(page.locator("g.taken")).to_have_count(2)
    await expect(page.locator("tbody td:nth-child(3)")).to_have_text(["chat", "device", "chat"])
    await shot(page, "run")
    assert not page.faults
