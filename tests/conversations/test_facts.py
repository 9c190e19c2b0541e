import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

from benchmarks.recorded_runs import Recordings, capabilities, replay_airline
from tests.support.listeners import LISTENERS
from tests.support.needs import corpus
from tests.support.sidecar import code_of, context, eventually, rule, served

HELD, REFUSED = "approval_pending", "policy_refused"
OWN = {"that": "facts.booking.user_id == user.id", "message": "That booking belongs to another customer."}
RECENT = {
    "that": 'now - timestamp(facts.booking.created_at) < duration("24h")',
    "message": "It is too late.",
    "else": "hold",
}
OPEN = {"that": 'facts.booking.state == "open"', "message": "It is not open."}
UNPAID = {"that": "!facts.booking.paid", "message": "It has been paid.", "else": "hold"}


class Airline:
    def __init__(self, sidecar, upstream):
        self.sidecar, self.upstream = sidecar, upstream

    def has(self, *, hours_old=1, **fields):
        created_at = (datetime.now(UTC) - timedelta(hours=hours_old)).isoformat()
        booking = {"user_id": "alice", "created_at": created_at, "state": "open", "paid": False, "phone": "13800138000"}
        self.upstream.answers("/bookings/7", booking | fields)

    async def start(self, source=None, **keys):
        self.has()
        booking = {"capability": "booking", "args": {"id": "args.id"}}
        keys = {"approval": "none", "facts": {"booking": booking}, "require": [RECENT, OWN, OPEN, UNPAID]} | keys
        await self.sidecar.start(
            booking=rule(self.upstream.url("/bookings/{id}"), "GET", roles=[]) | (source or {}),
            cancel=rule(self.upstream.url("/cancel"), **keys),
        )

    def cancel(self, user="alice", id=7, method="POST"):
        return self.sidecar.agent.request(
            method, self.upstream.url("/cancel"), json={"id": id}, headers=context(user=user)
        )

    @property
    def cancelled(self):
        return self.upstream.received("/cancel")


@pytest.fixture
def airline(sidecar, shop):
    return Airline(sidecar, shop)


@pytest.mark.parametrize("through", LISTENERS, indirect=True)
async def test_requirements_work_through_every_listener(through, sidecar, shop):
    for n, (user, paid) in enumerate([("alice", False), ("bob", False), ("alice", True)]):
        shop.answers(f"/bookings/{n}", {"user_id": user, "paid": paid})
    (sidecar.rules.parent / "source.yaml").write_text(
        f'version: 1\ncapabilities: {{booking: {{match: {{method: GET, url: "{shop.url("/bookings/{id}")}"}}, roles: []}}}}'
    )
    await through.start(
        approval="none", facts={"booking": {"capability": "booking", "args": {"id": "args.n"}}}, require=[OWN, UNPAID]
    )

    assert [(await through.call("act", context(user="alice"), n=n)).code for n in range(3)] == [None, REFUSED, HELD]
    await sidecar.approve_all()
    assert (await through.until_decided("act", context(user="alice"), n=2)).code is None
    assert [each.method for each in through.upstream.requests].count("POST") == 2


async def test_a_refusal_gives_the_message_and_wins_over_a_hold(airline, sidecar, shop):
    await airline.start()
    airline.has(hours_old=48)

    refused, anonymous, held = await airline.cancel("bob"), await airline.cancel(None), await airline.cancel()

    assert (refused.status_code, refused.json()["detail"], refused.json()["retryable"]) == (403, OWN["message"], False)
    assert code_of(anonymous) == REFUSED and code_of(held) == HELD and RECENT["message"] in held.json()["detail"]
    assert not any(word in refused.text + held.text for word in ("alice", "facts.", "138")) and not airline.cancelled
    assert code_of(await sidecar.agent.get(shop.url("/bookings/7"))) == "not_allowed"


async def test_a_fact_is_unmasked_uses_its_sources_credentials_and_is_audited(airline, sidecar, shop):
    source = {"headers": {"X-Key": {"value_env": "SHOP_KEY"}}, "mask": {"response": "phone"}, "labels": "untrusted"}
    await airline.start(
        source, require={"that": 'facts.booking.phone == "13800138000" && size(conversation.labels) == 0'}
    )

    done = await airline.cancel()

    assert done.status_code == 201 and shop.requests[0].headers["x-key"] == "shop/key+4711&x"
    trace = sidecar.records(trace=done.headers["pillion-call-id"])
    assert [(each["capability"], each["notes"].get("fact"), each["user"]) for each in trace] == [
        ("booking", "booking", "alice"),
        ("cancel", None, "alice"),
    ]
    assert b"13800138000" not in sidecar.stored_bytes()


async def test_a_404_is_null_and_any_other_failure_refuses(airline, shop):
    await airline.start({"timeout": {"read": "200ms"}}, require={"that": "facts.booking == null"})
    failures = []
    for status, body in (500, "secret"), (403, {}), (302, {}), (200, "<html>secret</html>"):
        shop.answers("/bookings/7", body, status, media="text/html")
        failures.append(await airline.cancel())
    for fail in shop.stalls, shop.drops:
        fail("/bookings/7")
        failures.append(await airline.cancel())

    assert {(each.status_code, code_of(each), each.json()["retryable"]) for each in failures} == {
        (503, "fact_unavailable", True)
    }
    assert not airline.cancelled and not any("secret" in each.text for each in failures)
    shop.answers("/bookings/7", {"error": "none"}, 404)
    assert (await airline.cancel()).status_code == 201


async def test_an_argument_cannot_steer_the_look_up_to_another_record(airline, shop):
    await airline.start()

    assert {code_of(await airline.cancel(id=id)) for id in ("8/../7", "..", "8%2F..%2F7", "", None, [7])} == {
        "bad_arguments"
    }
    await airline.cancel(id="7?x=#y")
    assert [each.target for each in shop.requests] == ["/bookings/7%3Fx%3D%23y"]


async def test_facts_are_fetched_together_unless_one_needs_another(sidecar, shop):
    both = asyncio.Barrier(2)

    async def together(request):
        await both.wait()
        return web.json_response({"next": request.path[1:]})

    shop.on("/a", together), shop.on("/b", together)
    sidecar.configure(connectors={"web": {"type": "http", "base_url": shop.origin}})
    facts = {name: {"capability": "get", "args": {"name": f'"{name}"'}} for name in "ab"}
    facts["c"] = {"capability": "invoked", "args": {"after": "facts.a.next + facts.b.next", "n": 1}}
    agent = await sidecar.start(
        get=rule(shop.url("/{name}"), "GET", roles=[]),
        invoked=served("web", request={"path": "/c"}, params={"after": {}, "n": {}}, roles=[]),
        act=rule(shop.url("/act"), "POST", approval="none", facts=facts, when="facts.c.count == 3"),
    )

    assert (await agent.post(shop.url("/act"), content="not arguments")).status_code == 201
    assert sorted(shop.requests[2].target[3:].split("&")) == ["after=ab", "n=1"]
    assert json.loads(sidecar.records(capability="invoked")[0]["request"]) == {"after": "REDACTED", "n": 1}


async def test_approval_waives_the_requirement_that_the_approver_saw(airline, sidecar):
    await airline.start()
    airline.has(hours_old=48)
    held = await airline.cancel()
    task = await sidecar.task(held)
    assert task["reasons"] == [RECENT["message"]] and task["facts"]["booking"]["phone"] == "13800138000"
    assert (await sidecar.task(held, "clerk"))["facts"]["booking"]["phone"] == "138****8000"

    await sidecar.approve_all()

    assert (await airline.cancel()).status_code == 201 and airline.cancelled == [{"id": 7}]


async def test_a_requirement_that_has_failed_since_is_not_waived(airline, sidecar):
    await airline.start()
    airline.has(hours_old=48)
    held = await airline.cancel()

    airline.has(hours_old=48, paid=True)
    [again] = await sidecar.approve_all()
    assert (again["state"], again["approvers"]) == ("pending", [])
    assert (await sidecar.task(held))["reasons"] == [RECENT["message"], UNPAID["message"]]

    airline.has(hours_old=48, paid=True, user_id="bob")
    [ended] = await sidecar.approve_all()
    assert (ended["state"], ended["error"]["code"]) == ("failed", REFUSED) and not airline.cancelled


async def test_an_approved_write_waits_for_its_fact(airline, sidecar, shop):
    await airline.start(approval={})
    await airline.cancel()
    shop.answers("/bookings/7", {}, 500)
    await sidecar.approve_all()
    assert code_of(await airline.cancel()) == "fact_unavailable" and not airline.cancelled

    airline.has()

    await eventually(lambda: airline.cancelled)


@pytest.mark.parametrize("method", ["POST", "DELETE"])
async def test_a_retry_gets_its_outcome_although_the_write_changed_the_facts(airline, shop, method):
    await airline.start()
    first = await airline.cancel(method=method)

    for change in (
        lambda: airline.has(state="cancelled"),
        lambda: airline.has(paid=True),
        lambda: shop.drops("/bookings/7"),
    ):
        change()
        again = await airline.cancel(method=method)
        assert (again.text, again.headers["pillion-replayed"]) == (first.text, "true")
    assert len(airline.cancelled) == 1


async def test_a_retry_of_an_unknown_write_is_not_told_that_it_was_refused(airline, shop):
    await airline.start()
    shop.drops("/cancel")
    await airline.cancel(method="DELETE")

    airline.has(state="cancelled")

    assert code_of(await airline.cancel(method="DELETE")) == "outcome_unknown" and len(airline.cancelled) == 1


async def test_a_failed_requirement_stops_a_write_without_a_retry_guard(airline):
    await airline.start(retry="none")

    assert code_of(await airline.cancel("bob")) == REFUSED and not airline.cancelled


async def test_when_does_not_quote_its_condition(sidecar, shop):
    agent = await sidecar.start(pay=rule(shop.url("/pay"), when="args.amount < 4711"))

    for body in {"amount": 5000}, {}:
        detail = (await agent.post(shop.url("/pay"), json=body)).json()["detail"]
        assert '"amount"' in detail and "4711" not in detail


async def test_recorded_policy_violations_are_stopped_and_wanted_writes_pass(sidecar):
    conversations = corpus("airline/conversations.jsonl")
    async with Recordings().serving() as upstream:
        rules = {name: each | {"roles": "support"} for name, each in capabilities("airline", upstream.origin).items()}
        counts = await replay_airline(conversations, upstream, await sidecar.start(**rules))

    assert counts["unwanted stopped"] >= counts["unwanted"] / 2 > 0
    assert counts["wanted stopped"] <= counts["wanted"] / 5
