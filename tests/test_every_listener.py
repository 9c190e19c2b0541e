"""The same rules through every listener and framing. A new listener joins `LISTENERS`."""

import json

import pytest

from tests.support.listeners import LISTENERS

pytestmark = pytest.mark.parametrize("through", LISTENERS, indirect=True)


async def test_what_no_rule_allows_is_refused(through):
    await through.start(roles=["sales"])

    assert (await through.call(n=1)).code == "not_allowed"
    assert through.received == []


async def test_a_condition(through):
    await through.start(effect="read", when="args.n < 5")

    assert [(await through.call(n=n)).code for n in (1, 9)] == [None, "bad_arguments"]
    assert through.received == [{"n": 1}]


async def test_sql_is_checked_and_scoped(through):
    await through.start(sql={"field": "sql", "dialect": "sqlite", "tables": "t", "row_filter": {"t": "r = :region"}})

    assert [(await through.call(sql=sql)).code for sql in ("DELETE FROM t", "SELECT a FROM t")] == ["sql_refused", None]
    [sent] = through.received
    assert "'east'" in sent["sql"]


async def test_both_directions_are_masked(through):
    await through.start(effect="read", mask={"request": "email", "response": "phone"})

    reply = await through.call(to="nia@mail.example")

    assert "138****8000" in reply.text and "13800138000" not in reply.text
    assert through.received == [{"to": "n***@mail.example"}]


async def test_a_write_waits_for_approval(through, sidecar):
    await through.start()
    assert (await through.call(n=1)).code == "approval_pending"
    assert through.received == []

    await sidecar.approve_all()

    assert (await through.until_decided(n=1)).code is None
    assert through.received == [{"n": 1}]


async def test_a_write_is_sent_once(through):
    await through.start(approval="none")

    assert [(await through.call(n=n)).code for n in (1, 1, 2)] == [None, None, None]
    assert through.received == [{"n": 1}, {"n": 2}]


async def test_a_limit(through):
    await through.start(effect="read", limit={"qps": 0.01, "burst": 2})

    assert [(await through.call(n=n)).code for n in range(3)] == [None, None, "rate_limited"]


async def test_each_call_is_audited_without_its_secrets(through, sidecar):
    await through.start(effect="read", when="args.n < 5")

    for n in 1, 9:
        await through.call(n=n, to="nia@mail.example")

    records = sidecar.records(capability="act")
    assert [(each["agent"], each["decision"], each["code"]) for each in records] == [
        ("bot", "allow", None),
        ("bot", "refuse", "bad_arguments"),
    ]
    assert json.loads(records[0]["request"]) == {"n": 1, "to": "n***@mail.example"}
