import pytest

from tests.support.models import calls
from tests.support.sidecar import eventually

REACT = {"think": {"type": "react", "tools": ["device", "note", "reset"]}}


async def ask(sidecar, headers=None):
    return (await sidecar.invoke("ask", headers, question="Reset 7, then 8.")).json()


async def test_a_held_write_pauses_the_flow_which_goes_on_after_approval_and_a_crash(sidecar, flow, shop, model):
    flow(REACT)
    await sidecar.spawn()
    model.says(calls("note", id=1), calls("reset", id=7), calls("reset", id=8), "One was reset.")

    first = await ask(sidecar)
    assert first["code"] == "approval_pending"
    await sidecar.kill()
    await sidecar.spawn()
    assert ((await ask(sidecar))["task_id"], shop.received("/resets")) == (first["task_id"], [])
    assert (
        b"Reset 7, then 8"
        not in (sidecar.data / "tasks.db").read_bytes() + (sidecar.data / "tasks.db-wal").read_bytes()
    )

    await sidecar.operator.post(f"/tasks/{first['task_id']}/approve")
    second = await ask(sidecar)
    await sidecar.operator.post(f"/tasks/{second['task_id']}/reject", json={"note": "not 8"})
    await eventually(lambda: len(model.asked) == 4)
    result = (await ask(sidecar))["result"]

    assert [each["outcome"] for each in result["calls"]] == ["ok", "ok", "approval_rejected"]
    assert (result["answer"], len(model.asked)) == ("One was reset.", 4)
    assert (shop.received("/notes"), shop.received("/resets")) == ([{"id": 1}], [{"id": 7}])
    assert len({record["notes"]["trace"] for record in sidecar.records(capability="chat")}) == 1


async def test_an_async_flow_keeps_its_task_through_a_pause(sidecar, flow, model):
    flow(REACT)
    await sidecar.start()
    model.says(calls("reset", id=7))
    receipt = await ask(sidecar, {"prefer": "respond-async"})
    [held] = await eventually(lambda: sidecar.records(capability="reset"))

    async def is_paused():
        return (await sidecar.direct().delete(f"/tasks/{receipt['task_id']}")).json()["state"] == "pending"

    await eventually(is_paused)  # and it cannot be withdrawn, since it may have written
    await sidecar.operator.post(f"/tasks/{held['task_id']}/approve")

    assert (await sidecar.direct().get(f"/tasks/{receipt['task_id']}?wait=10")).json()["result"]["answer"] == "Done."


@pytest.mark.parametrize(("tool", "runs"), [("note", 1), ("device", 2)])
async def test_a_flow_runs_again_only_if_it_wrote_nothing(sidecar, flow, shop, model, tool, runs):
    flow(REACT)
    await sidecar.start()
    model.says(calls(tool, id=1), "Done.", calls(tool, id=2))

    await ask(sidecar)
    await ask(sidecar)

    assert len(shop.requests) == runs


async def test_a_flow_that_fails_after_a_write_says_so_and_is_not_run_again(sidecar, flow, shop, model):
    flow(REACT)
    await sidecar.start()
    model.says(calls("note", id=1), 500, calls("note", id=2))

    failed, again = await ask(sidecar), await ask(sidecar)

    assert "already sent note" in failed["detail"] and not failed["retryable"]
    assert (again["code"], shop.received("/notes")) == ("outcome_unknown", [{"id": 1}])


@pytest.mark.parametrize("changed", ["reset", "say"])
async def test_a_paused_flow_takes_up_only_changes_that_lie_ahead_of_it(sidecar, flow, shop, changed):
    nodes = {
        "reset": {"type": "call", "capability": "reset", "args": {"id": 7}, "next": "say"},
        "say": {"type": "template", "value": "old"},
    }
    flow(nodes)
    await sidecar.start()
    held, before = await ask(sidecar), await sidecar.rules_state()
    nodes[changed] |= {"value": "new"} if changed == "say" else {"args": {"id": 8}}
    flow(nodes)
    await sidecar.next_rules_state(before)

    await sidecar.operator.post(f"/tasks/{held['task_id']}/approve")
    await eventually(lambda: len(sidecar.records(capability="ask")) > 1)

    after = await ask(sidecar)
    assert after.get("result", after.get("code")) == ("new" if changed == "say" else "outcome_unknown")
    assert shop.received("/resets") == [{"id": 7}]
