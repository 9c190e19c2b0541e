"""Searching and paging through the admin API."""

import asyncio
import json

import pytest

from pillion.audit.search import last_moment
from tests.support.sidecar import rule


async def every_page(sidecar, route, name, **query):
    found, after = [], ""
    while after is not None:
        page = (await sidecar.operator.get(route, params={**query, "after": after, "limit": 4})).json()
        found, after = [*found, *page[name]], page["next"]
    assert len(found) == page["total"]
    return found


async def test_pages_hold_each_item_once(sidecar, shop):
    agent = await sidecar.start(refund=rule(shop.url("/refunds"), "POST"))
    bodies = ({"n": n, "to": f"{'nia' if n % 2 else 'tom'}@mail.example"} for n in range(12))
    held = await asyncio.gather(*(agent.post(shop.url("/refunds"), json=body) for body in bodies))

    for route, name in ("/tasks", "tasks"), ("/audit", "records"):
        assert {each["task_id"] for each in await every_page(sidecar, route, name)} == {
            r.json()["task_id"] for r in held
        }
        assert len(await every_page(sidecar, route, name, q="REFUND nia@mail.example")) == 6
        assert len(await every_page(sidecar, route, name, q=held[0].json()["task_id"])) == 1
        assert await every_page(sidecar, route, name, q="%") == []
        for cursor in "x", "WyJhIl0=", "bnVsbA==":
            assert (await sidecar.operator.get(route, params={"after": cursor})).status_code == 400


async def test_an_export_holds_every_record(sidecar, monkeypatch, agent, shop):
    monkeypatch.setattr("pillion.audit.search._EXPORTED_AT_ONCE", 7)
    await asyncio.gather(*(agent.get(shop.url(f"/{n}")) for n in range(30)))
    today = sidecar.records()[-1]["time"][:10]

    exported = await sidecar.operator.get(f"/audit?format=jsonl&limit=all&until={today}")

    assert [json.loads(line) for line in exported.text.splitlines()] == sidecar.records()
    assert (await sidecar.operator.get("/audit?limit=all")).status_code == 400


@pytest.mark.parametrize(
    ("typed", "end"),
    [
        ("2026-12-01", "2026-12-01T23:59:59.999Z"),
        ("2026-12-01T09:30+08:00", "2026-12-01T01:30:59.999Z"),
        ("2026-12-01 09:30:05", "2026-12-01T09:30:05.999Z"),
        ("2026-12-01T09:30:05.250Z", "2026-12-01T09:30:05.250Z"),
    ],
)
def test_the_end_of_a_span_includes_its_whole_unit(typed, end):
    assert last_moment(typed) == end


async def test_an_unknown_write_is_found_by_its_arguments(sidecar, shop):
    agent = await sidecar.start(pay=rule(shop.url("/pay"), approval="none"))
    shop.drops("/pay")
    await agent.post(shop.url("/pay?via=card"), json={"invoice": "INV-77", "memo": "x" * 9000})

    [task] = await every_page(sidecar, "/tasks", "tasks", q="inv-77", state="unknown")

    assert task["key_arguments"][:2] == [["via", "card"], ["invoice", "INV-77"]]


async def test_a_rejection_reaches_an_agent_that_asks_late(sidecar, shop):
    agent = await sidecar.start(pay=rule(shop.url("/pay"), retry={"window": "1ms"}))
    held = await agent.post(shop.url("/pay"), json={})
    await sidecar.operator.post(f"/tasks/{held.json()['task_id']}/reject", json={"note": "Too much."})
    await sidecar.stop()
    agent = await sidecar.start()

    assert "Too much." in (await agent.post(shop.url("/pay"), json={})).json()["detail"]


async def test_an_agents_own_limit_is_the_rule_that_decided(sidecar, shop):
    sidecar.let_bot_assert("limit: {qps: 0.01, burst: 1}")
    agent = await sidecar.start(look=rule(shop.url("/"), "GET"))
    for _ in range(2):
        await agent.get(shop.url("/"))

    source = await sidecar.operator.get("/rules/source", params={"at": sidecar.records()[-1]["rule"]})

    assert source.json()["text"].startswith("bot: {")
