"""One test for each row of the table in docs/writes.md."""

import asyncio
import contextlib
import sqlite3
from contextlib import closing
from unittest.mock import AsyncMock

import httpx
import pytest

from pillion.storage.files import StoreError
from pillion.tasks.spending import StoredSpending
from tests.support.sidecar import eventually, free_port, rule
from tests.support.upstream import upstream_server

TICKET = {"title": "broken", "order": 7}


@pytest.fixture
def start(sidecar, shop):
    async def start(**keys):
        agent = await sidecar.start(write=rule(shop.url("/**"), approval="none", **keys))

        def send(body=TICKET, key=None, method="POST", path="/tickets", **headers):
            return agent.request(
                method, shop.url(path), json=body, headers=headers | ({"idempotency-key": key} if key else {})
            )

        return send

    return start


async def test_a_repeat_gets_the_stored_answer_whatever_its_spelling(start, shop):
    send = await start()
    first = await send()
    again = await send(dict(reversed(TICKET.items())), traceparent="00-1", **{"x-stainless-retry-count": "1"})

    assert (again.status_code, again.json(), again.headers["pillion-replayed"]) == (201, first.json(), "true")
    assert shop.received("/tickets") == [TICKET]


async def test_another_body_or_a_new_key_is_another_write(start, shop):
    send = await start()
    for body, key in (TICKET, None), ({"title": "other"}, None), (TICKET, "a"), (TICKET, "b"), (TICKET, "b"):
        await send(body, key)

    assert len(shop.requests) == 4


async def test_a_key_cannot_be_reused_for_another_request(start):
    send = await start()
    await send(key="a")

    assert (await send({"title": "other"}, key="a")).json()["code"] == "key_reused"


async def test_copies_of_a_running_write_wait_for_its_answer(start, sidecar, shop):
    send = await start()
    shop.stalls("/tickets")
    copies = asyncio.gather(*(send(key=f"minted-{n}") for n in range(20)))
    await shop.arrived.wait()
    await send(method="GET", path="/other")

    def all_wait():  # each copy ties its key to the running write before it waits
        with closing(sqlite3.connect(sidecar.data / "tasks.db")) as store:
            return store.execute("SELECT count(*) FROM idempotency_keys").fetchone() == (20,)

    await eventually(all_wait)
    shop.released.set()

    assert [answer.json() for answer in await copies] == [{"late": True}] * 20
    assert shop.received("/tickets") == [TICKET]


async def test_a_write_runs_on_when_its_agent_hangs_up(start, sidecar, shop):
    send = await start()
    shop.stalls("/tickets")
    first = asyncio.ensure_future(send(key="a"))
    await shop.arrived.wait()
    first.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await first
    shop.released.set()
    await eventually(sidecar.records)

    assert (await send(key="b")).json() == {"late": True}
    assert len(shop.requests) == 1


@pytest.mark.parametrize(("fault", "status"), [("stalls", 504), ("drops", 502), ("answers", 503)])
async def test_a_write_that_may_have_happened_is_not_sent_again(start, shop, fault, status):
    send = await start(timeout={"read": "200ms"})
    getattr(shop, fault)("/tickets", **({"status": 503} if fault == "answers" else {}))
    assert (await send()).status_code == status

    for key in None, "minted":
        again = await send(key=key)
        assert (again.json()["code"], again.headers["x-should-retry"]) == ("outcome_unknown", "false")
    assert shop.received("/tickets") == [TICKET]


@pytest.mark.parametrize(("outcome", "status", "sent"), [("failed", 201, 2), ("succeeded", 200, 1)])
async def test_an_operator_resolves_an_unknown_write(start, sidecar, shop, outcome, status, sent):
    send = await start()
    shop.drops("/tickets")
    task_id = (await send()).json()["task_id"]
    shop.on("/tickets", None)

    await sidecar.operator.post(f"/tasks/{task_id}/resolve", json={"as": outcome})

    assert ((await send()).status_code, len(shop.requests)) == (status, sent)


@pytest.mark.parametrize(("method", "retry"), [("PUT", {}), ("POST", {"idempotent": True})])
async def test_an_idempotent_write_is_sent_again_as_often_as_allowed(start, shop, method, retry):
    send = await start(retry=retry)
    shop.drops("/tickets")

    codes = [(await send(method=method)).json()["code"] for _ in range(3)]

    assert codes == ["upstream_failed", "upstream_failed", "retry_exhausted"]
    first, second = (seen.headers.get("idempotency-key") for seen in shop.requests)
    assert first == second
    assert bool(first) == bool(retry)


async def test_a_write_that_was_never_sent_is_sent_again(sidecar):
    url = f"http://127.0.0.1:{(port := free_port())}/tickets"
    agent = await sidecar.start(write=rule(url, approval="none"))
    assert (await agent.post(url, json=TICKET)).json()["retryable"] is True

    async with upstream_server(port=port):
        assert (await agent.post(url, json=TICKET)).status_code == 201


@pytest.mark.parametrize(("status", "retry"), [(422, {}), (429, {}), (503, {"safe_statuses": [503]})])
async def test_a_write_that_the_upstream_turned_down_is_new(start, shop, status, retry):
    send = await start(retry=retry)
    shop.answers("/tickets", status=status)

    assert [(await send()).status_code for _ in range(2)] == [status] * 2
    assert len(shop.requests) == 2


@pytest.mark.parametrize(
    ("method", "retry"), [("DELETE", {}), ("POST", {"window": "1ms"}), ("POST", "none"), ("GET", {})]
)
async def test_some_repeats_are_new(start, shop, method, retry):
    send = await start(retry=retry)
    await send(method=method)
    await send(method=method)

    assert len(shop.requests) == 2


async def test_lock_unlock_lock_asks_for_a_key(start):
    send = await start()
    await send(path="/lock")
    await send(path="/unlock")

    assert (await send(path="/lock")).json()["code"] == "possible_duplicate"
    assert "pillion-replayed" not in (await send(path="/lock", key="meant")).headers


async def test_a_write_past_max_body_is_refused(start, sidecar, shop):
    sidecar.configure(max_body="1KB")
    send = await start()

    assert (await send({"text": "x" * 5_000_000})).json()["code"] == "too_large"
    assert not shop.requests


async def test_the_ledger_survives_a_kill(sidecar, shop):
    agent = await sidecar.spawn(write=rule(shop.url("/*"), approval="none"), held=rule(shop.url("/held")))
    held = (await agent.post(shop.url("/held"), json=TICKET)).json()["task_id"]
    await agent.post(shop.url("/done"), json=TICKET, headers={"idempotency-key": "k"})
    shop.stalls("/cut")
    cut = asyncio.ensure_future(agent.post(shop.url("/cut"), json=TICKET))
    await eventually(lambda: shop.received("/cut"))
    await sidecar.kill()
    await asyncio.gather(cut, return_exceptions=True)

    agent = await sidecar.spawn()

    assert (await agent.post(shop.url("/cut"), json=TICKET)).json()["code"] == "outcome_unknown"
    assert (await agent.post(shop.url("/done"), json=TICKET, headers={"idempotency-key": "k"})).status_code == 201
    assert (await sidecar.operator.post(f"/tasks/{held}/approve")).json()["state"] == "succeeded"
    assert [seen.target for seen in shop.requests] == ["/done", "/cut", "/held"]
    assert (await sidecar.cli("audit", "verify")).status == 0


@pytest.mark.parametrize("media", ["application/json", "text/event-stream"])
async def test_a_write_whose_answer_is_too_large_to_count_is_not_sent_again(start, sidecar, shop, media):
    sidecar.configure(max_body="1KB")
    shop.streams("/tickets", [b"data: " + b"x" * 5000], media)
    send = await start(tokens={"max": 10**6, "per": "1h"})
    with contextlib.suppress(httpx.TransportError):
        await send()

    assert (await send()).json()["code"] == "outcome_unknown"
    assert len(shop.requests) == 1


async def test_a_fault_of_pillions_within_a_streamed_answer_still_ends_its_write(start, shop, monkeypatch):
    monkeypatch.setattr("pillion.protocols.models.metering._report_in", lambda _: 1 / 0)
    shop.streams("/tickets", [b"data: {}\n\n"])
    send = await start(tokens={"max": 10**6, "per": "1h"})
    with contextlib.suppress(httpx.TransportError):
        await send()

    assert (await send()).json()["code"] == "outcome_unknown"


@pytest.mark.parametrize(
    "keys", [{"budget": {"argument": "order", "max": 100, "per": "1h"}}, {"tokens": {"max": 10**6, "per": "1h"}}]
)
async def test_a_write_that_its_budgets_store_stopped_is_new(start, shop, monkeypatch, keys):
    send = await start(**keys)
    with monkeypatch.context() as outage:
        outage.setattr(StoredSpending, "reserve", AsyncMock(side_effect=StoreError("down")))
        assert (await send()).json()["code"] == "store_unavailable"

    assert (await send()).status_code == 201
    assert shop.received("/tickets") == [TICKET]
