"""What one agent takes leaves room for another. The drill `greed` does the same at full size."""

import asyncio

import brotli

from pillion.core import buffers
from tests.support.sidecar import code_of, eventually, rule

BOTH = {"roles": ["support", "sales"]}


async def test_waiting_writes_leave_places_for_another_agent_and_are_told_at_a_stop(sidecar, shop):
    sidecar.configure(max_pending_requests=4, drain="20s")
    agent = await sidecar.spawn(pay=rule(shop.url("/pay"), approval={"wait": "60s"}), read=rule(shop.url("/"), **BOTH))
    writes = [asyncio.create_task(agent.post(shop.url("/pay"), json=n)) for n in range(4)]

    async def all_wait():
        return (await sidecar.operator.get("/tasks?state=pending")).json()["total"] == 4

    await eventually(all_wait)
    assert [code_of(await each.get(shop.url("/"))) for each in (agent, sidecar.client("other"))] == ["overloaded", 200]

    sidecar.process.terminate()
    assert {code_of(await each) for each in writes} == {"approval_pending"}


async def test_large_bodies_wait_for_room_which_another_agent_still_has(sidecar, shop, monkeypatch):
    monkeypatch.setattr(buffers, "WAIT_SECONDS", 0.2)
    sidecar.configure(max_buffered="8MB")
    agent = await sidecar.start(any=rule(shop.url("/**"), effect="read", mask={"request": "phone"}, **BOTH))
    shop.stalls("/stall")
    body = b"word " * 300_000

    first = asyncio.create_task(agent.post(shop.url("/stall"), content=body))
    await eventually(lambda: shop.requests)
    packed = {"content": brotli.compress(body), "headers": {"content-encoding": "br"}}
    calls = [
        agent.post(shop.url("/"), content=body),
        agent.post(shop.url("/"), **packed),
        agent.post(shop.url("/"), content=body[:200_000]),
        sidecar.client("other").post(shop.url("/"), content=body),
    ]
    assert [code_of(await each) for each in calls] == ["overloaded", "overloaded", 201, 201]

    first.cancel()

    async def has_room():
        return (await agent.post(shop.url("/"), content=body)).is_success

    await eventually(has_room)


async def test_an_approved_write_does_not_wait_for_the_room_of_its_own_caller(sidecar, shop):
    sidecar.configure(max_buffered="4MB")
    agent = await sidecar.start(pay=rule(shop.url("/pay"), approval={"wait": "60s"}))
    waiting = asyncio.create_task(agent.post(shop.url("/pay"), content=b"word " * 300_000))

    async def is_held():
        return (await sidecar.operator.get("/tasks?state=pending")).json()["total"]

    await eventually(is_held)
    await sidecar.approve_all()

    assert (await asyncio.wait_for(waiting, 20)).status_code == 201
