"""Flows that grant a step, run another flow, or ask a person."""

import pytest

from tests.support.sidecar import code_of, eventually, served

NUMBER = {"id": {"type": "integer"}}


def calling(capability, **keys):
    return {"type": "call", "capability": capability, "args": {"id": "{{ args.id }}"}, **keys}


@pytest.fixture
def start(sidecar, shop):
    sidecar.configure(connectors={"shop": {"type": "http", "base_url": shop.origin}})
    shop.answers("/pay", {"paid": True, "secret": "for the flow"})

    def write(approval=None, **flows):
        pay = served(
            "shop", request={"method": "POST", "path": "/pay"}, params=NUMBER, roles=[], approval=approval or {}
        )
        sidecar.write(
            {"flows": {name: {"roles": "support", "params": NUMBER, **each} for name, each in flows.items()}}, pay=pay
        )

    async def start(**flows):
        write(**flows)
        await sidecar.start()

    start.write = write
    return start


PAYING = {
    "grants": "pay",
    "nodes": {"a": calling("pay", next="b"), "b": {"type": "template", "value": "{{ nodes.a.paid }}"}},
}


async def test_a_granted_step_is_called_only_through_its_flow(sidecar, shop, start):
    await start(ask=PAYING, without={"nodes": PAYING["nodes"]})
    assert [code_of(await sidecar.invoke(name, id=1)) for name in ("pay", "without")] == ["not_allowed"] * 2
    assert "pay" not in (await sidecar.direct().get("/capabilities")).text

    task_id = (await sidecar.invoke("ask", id=1)).json()["task_id"]
    await sidecar.approve_all()

    assert (await sidecar.invoke("ask", id=1)).json() == {"result": True}
    step = (await sidecar.direct().get(f"/tasks/{task_id}")).json()
    assert (step["state"], step["result"], shop.received("/pay")) == ("succeeded", None, [{"id": 1}])
    assert "0 changed" in (await sidecar.cli("replay", "--rules", "rules")).out


async def test_a_held_step_is_not_sent_once_its_flow_is_taken_from_the_agent(sidecar, shop, start):
    await start(ask=PAYING)
    await sidecar.invoke("ask", id=1)
    before = await sidecar.rules_state()
    start.write(ask=PAYING | {"roles": "sales"})
    await sidecar.next_rules_state(before)

    assert ([each["state"] for each in await sidecar.approve_all()], shop.requests) == (["failed"], [])


async def test_a_sub_flow_keeps_its_guards_and_pauses_its_caller_at_each_write(sidecar, shop, start):
    twice = {"a": calling("pay", next="b"), "b": calling("pay", args={"id": 99})}
    inner = {"roles": [], "grants": "pay", "when": "args.id < 5", "mask": {"fields": "secret"}, "nodes": twice}
    await start(ask={"grants": "inner", "nodes": {"a": {"type": "flow", "flow": "inner"}}}, inner=inner)
    assert [code_of(await sidecar.invoke(name, id=n)) for name, n in (("ask", 7), ("inner", 1))] == [
        "bad_arguments",
        "not_allowed",
    ]

    for _ in range(2):
        held = (await sidecar.invoke("ask", id=1)).json()
        await sidecar.stop()
        await sidecar.start()
        assert (await sidecar.operator.post(f"/tasks/{held['task_id']}/approve")).json()["capability"] == "pay"

    result = (await sidecar.invoke("ask", id=1)).json()["result"]
    assert result["paid"] and "for the flow" not in result["secret"]
    assert shop.received("/pay") == [{"id": 1}, {"id": 99}]


async def test_flows_that_call_each_other_do_not_load(sidecar, start):
    start.write(**{name: {"nodes": {"a": {"type": "flow", "flow": other}}} for name, other in ("ab", "ba")})
    assert "calls itself" in (await sidecar.cli("check")).err


ASKING = {
    "grants": "pay",
    "nodes": {
        "sure": {"type": "ask_person", "question": "Pay {{ args.id }}?", "next": {"approved": "pay", "rejected": "no"}},
        "pay": calling("pay", next="yes"),
        "yes": {"type": "template", "value": "Yes: {{ nodes.sure.note }}"},
        "no": {"type": "fail", "message": "No: {{ nodes.sure.note }}"},
    },
}


@pytest.mark.parametrize(("verb", "told", "paid"), [("approve", "Yes: so be it", 1), ("reject", "No: so be it", 0)])
async def test_a_person_is_asked_and_the_run_follows_their_answer(sidecar, shop, start, verb, told, paid):
    await start(ask=ASKING, approval="none")
    task = await sidecar.task(await sidecar.invoke("ask", id=7))
    assert "Pay 7?" in str(task["key_arguments"])
    assert code_of(await sidecar.invoke("ask:sure", question="Pay 8?")) == "not_allowed"

    await sidecar.operator.post(f"/tasks/{task['task_id']}/{verb}", json={"note": "so be it"})

    async def has_ended():
        return (await sidecar.operator.get("/runs")).json()["runs"][0]["state"] in ("succeeded", "refused")

    await eventually(has_ended)
    assert told in (await sidecar.invoke("ask", id=7)).text
    assert len(shop.received("/pay")) == paid


async def test_monitor_mode_does_not_answer_for_a_person(sidecar, shop, start):
    sidecar.let_bot_assert("mode: monitor")
    await start(ask=ASKING, approval="none")
    assert "Nobody was asked" in (await sidecar.invoke("ask", id=7)).text and not shop.requests
