"""Held and unknown writes in the console, on a desk and on a phone."""

import pytest
from playwright.async_api import expect

from tests.support.browser import HOSTILE
from tests.support.sidecar import context, eventually, rule


async def refunds(sidecar, shop, count=1, **keys):
    sidecar.let_bot_assert()
    agent = await sidecar.start(refund=rule(shop.url("/refunds"), "POST", description="Refunds an order.", **keys))
    bodies = ({"currency": "EUR", "order_id": 1000 + n, "amount": 10 + n} for n in range(count))
    said = context("chat-7", "ann", "Please refund my order.")
    return [(await agent.post(shop.url("/refunds"), json=body, headers=said)).json()["task_id"] for body in bodies]


async def test_rows_are_told_apart_searched_paged_and_decided_together(console, sidecar, shop):
    await refunds(sidecar, shop, 120)
    await console.sign_in()

    await console.shows("Showing 50 of 120 writes")
    await expect(console.rows.first).to_contain_text("order_id 1119 amount 129 currency EUR bot · for ann")
    assert (await console.rows.first.bounding_box())["height"] < 90
    await console.review("inbox")
    await console.button("Next").click()
    await expect(console.rows.first).to_contain_text("1069")
    await console.search('"1007"')
    await console.page.reload()
    await expect(console.rows).to_have_count(1)

    await console.search("")
    await expect(console.rows).to_have_count(50)
    await console.page.get_by_label("Select all like writes").check()
    await console.button("Approve 50…").click()
    await console.shows("from 80 to 129; total 5225")
    await console.review("together")
    await console.button("Approve all 50").click()

    await console.shows("Waiting (70)")
    await eventually(lambda: len(shop.requests) == 50)
    assert sorted(each["amount"] for each in shop.received("/refunds")) == list(range(80, 130))


async def test_a_refresh_moves_nothing_and_keeps_what_was_typed(console, sidecar, shop):
    [first] = await refunds(sidecar, shop)
    await console.sign_in(f"inbox/{first}")
    await (note := console.page.get_by_label("Note, for audit only")).fill("Half a")

    await sidecar.agent.post(shop.url("/refunds"), json={"amount": 1})

    await expect(console.page.get_by_text("Show changes")).to_be_attached()
    await expect(console.rows).to_have_count(1)
    await expect(note).to_have_value("Half a")
    await expect(note).to_be_focused()
    await console.review("task")
    await sidecar.operator.post(f"/tasks/{first}/reject")
    await expect(console.panel).to_contain_text("Rejected bylead")
    assert [each["notes"]["action"] for each in sidecar.records(event="operator")].count("show") == 1


async def test_no_second_tap_decides_anything(console, sidecar, shop):
    shop.drops("/refunds")
    [task] = await refunds(sidecar, shop)
    await console.sign_in()
    await console.page.evaluate("""new MutationObserver(() => {
        for (const each of document.querySelectorAll(".decision button:not([tapped])")) each.setAttribute("tapped", ""), each.click();
    }).observe(document.body, {subtree: true, childList: true})""")

    await console.rows.first.click()
    await expect(console.button("Approve")).to_be_enabled()
    assert not shop.requests
    await console.button("Approve").dblclick()
    await expect(console.button("It happened")).to_be_enabled()

    assert (await sidecar.operator.get(f"/tasks/{task}")).json()["state"] == "unknown"
    await console.button("It happened").click()
    await console.button("Record it").click()
    await expect(console.panel).to_contain_text("Resolved bylead")
    assert len(shop.requests) == 1


@pytest.mark.parametrize("screen", ["desk"])
async def test_the_keyboard_rejects_with_a_reason_and_a_private_note(console, sidecar, shop):
    [task] = await refunds(sidecar, shop)
    await console.sign_in()

    await console.rows.first.get_by_role("link").press("Enter")
    await expect(console.panel.get_by_role("heading", level=2)).to_be_focused()
    await console.page.get_by_label("Note, for audit only").fill("Suspected fraud.")
    await console.page.get_by_label("sent to the agent").fill("Ask for a receipt.")
    await expect(console.button("Reject")).to_be_enabled()
    await console.button("Reject").press("Enter")
    await console.shows("Reason given")
    await console.page.keyboard.press("Escape")

    await expect(console.rows.first.get_by_role("link")).to_be_focused()
    told = (await sidecar.direct().get(f"/tasks/{task}", headers=context(user="ann"))).text
    assert "Ask for a receipt." in told and "fraud" not in told
    assert sidecar.records(event="operator")[-1]["notes"]["private_note"] == "Suspected fraud."


@pytest.mark.parametrize("screen", ["desk"])
async def test_what_an_agent_wrote_stays_text_and_an_upload_shows_its_parts(console, sidecar, shop):
    await refunds(sidecar, shop, 0)
    body = {"amount": 12345678901234567891, "why": HOSTILE + "\u202e"}
    held = await sidecar.agent.post(shop.url("/refunds"), json=body)
    files = {"scan": ("scan.png", b"\x89PNG\0\xff", "image/png")}
    upload = await sidecar.agent.post(shop.url("/refunds"), data={"why": "broken"}, files=files)

    await console.sign_in(f"inbox/{held.json()['task_id']}")
    await expect(console.panel).to_contain_text(f"amount12345678901234567891why{HOSTILE}\\u{{202e}}")
    await console.go(f"inbox/{upload.json()['task_id']}")

    await console.shows("scan.png · image/png · 6 bytes")
    await console.shows("broken", console.panel)


@pytest.mark.parametrize("screen", ["desk"])
async def test_an_auditor_cannot_decide_and_sees_arguments_masked(console, sidecar, shop):
    await refunds(sidecar, shop, 0)
    held = await sidecar.agent.post(shop.url("/refunds"), json={"phone": "13800138000"})

    await console.sign_in(f"inbox/{held.json()['task_id']}", "clerk")

    await console.shows("Your roles do not let you decide")
    assert "138****8000" in (text := await console.page.inner_text("main")) and "13800138000" not in text


@pytest.mark.parametrize("screen", ["desk"])
async def test_the_first_of_two_approvers_is_not_asked_again(console, sidecar, shop):
    [task] = await refunds(sidecar, shop, approval={"approvers": 2})
    await console.sign_in(f"inbox/{task}")

    await console.button("Approve").click()

    await console.shows("you approved")
    await expect(console.button("Approve")).to_have_count(0)


async def test_a_degraded_agents_write_waits_until_it_is_restored(console, sidecar, shop):
    [task] = await refunds(sidecar, shop)
    await console.sign_in("agents/bot")
    await console.page.get_by_label("Degrade to").select_option("block")
    await console.page.get_by_label("How long").select_option("1d")
    await console.after_a_refresh()
    await console.button("Degrade").click()
    await console.shows("block until")
    await console.review("agents")
    assert "1440 min" in (await sidecar.agent.get(shop.url("/"))).text

    await console.go(f"inbox/{task}")
    await console.page.get_by_role("link", name="restore the agent").click()
    assert (await sidecar.operator.post(f"/tasks/{task}/approve")).json()["code"] == "agent_degraded"
    await console.button("Restore").click()
    await console.shows("not degraded")

    assert (await sidecar.operator.post(f"/tasks/{task}/approve")).json()["state"] == "succeeded"
