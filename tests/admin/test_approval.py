import asyncio

import pytest
from standardwebhooks import Webhook

from tests.support.sidecar import ENVIRONMENT, eventually, rule

REFUND = {"order": 7, "phone": "13800138000"}


@pytest.fixture
async def task(sidecar, shop):
    agent = await sidecar.start(refund=rule(shop.url("/refunds"), "POST"))
    held = await agent.post(shop.url("/refunds"), json=REFUND, headers={"authorization": "Bearer upstream-secret"})
    assert (held.status_code, held.json()["code"]) == (428, "approval_pending")
    return "/tasks/" + held.json()["task_id"]


async def repeat(sidecar, shop, body=REFUND):
    return await sidecar.agent.post(
        shop.url("/refunds"), json=body, headers={"authorization": "Bearer upstream-secret"}
    )


async def test_an_approved_write_is_sent_once_and_its_repeat_fetches_the_outcome(task, sidecar, shop):
    assert task.endswith((await repeat(sidecar, shop)).json()["task_id"])
    assert not shop.requests

    approvals = await asyncio.gather(*(sidecar.operator.post(f"{task}/approve") for _ in range(5)))

    assert sorted(answer.status_code for answer in approvals) == [200, 409, 409, 409, 409]
    assert (await repeat(sidecar, shop)).status_code == 201
    assert (await repeat(sidecar, shop, {**REFUND, "order": 8})).status_code == 428
    assert shop.received("/refunds") == [REFUND]


@pytest.mark.parametrize(("who", "status"), [(None, 401), ("bot", 401), ("clerk", 403)])
async def test_only_an_operator_with_the_role_approves(task, sidecar, shop, who, status):
    assert (await sidecar.operator_client(who).post(f"{task}/approve")).status_code == status
    assert not shop.requests


async def test_a_rejection_reaches_the_agent_and_audit(task, sidecar, shop):
    await sidecar.operator.post(f"{task}/reject", json={"note": "Too late."})

    refusal = (await repeat(sidecar, shop)).json()
    assert (refusal["code"], refusal["detail"].endswith("Too late.")) == ("approval_rejected", True)
    [record] = sidecar.records(event="operator")
    assert (record["operator"], record["notes"]["action"]) == ("lead", "reject")


async def test_approval_is_checked_against_the_rules_of_its_moment(task, sidecar, shop):
    await sidecar.reload({"deny": [{"url": shop.url("/refunds")}]}, refund=rule(shop.url("/refunds"), "POST"))

    outcome = (await sidecar.operator.post(f"{task}/approve")).json()

    assert (outcome["state"], outcome["reason"]) == ("failed", "refused")
    assert not shop.requests


async def test_a_held_write_expires_and_is_then_new(sidecar, shop):
    await sidecar.start(refund=rule(shop.url("/refunds"), approval={"expires": "100ms"}))
    first = (await repeat(sidecar, shop)).json()["task_id"]

    async def expired():
        return (await sidecar.operator.get(f"/tasks/{first}")).json()["reason"] == "expired"

    await eventually(expired)
    assert (await sidecar.operator.post(f"/tasks/{first}/approve")).status_code == 409
    again = (await repeat(sidecar, shop)).json()
    assert (again["code"], again["task_id"] != first) == ("approval_pending", True)


async def test_an_approver_sees_the_request_that_rests_encrypted(task, sidecar):
    approver, auditor = [(await sidecar.operator_client(name).get(task)).text for name in ("lead", "clerk")]

    assert "13800138000" in approver
    assert "13800138000" not in auditor
    assert "upstream-secret" not in approver
    assert b"13800138000" not in sidecar.stored_bytes()
    assert b"upstream-secret" not in sidecar.stored_bytes()


async def test_tasks_are_decided_from_the_command_line(task, sidecar, shop):
    task_id, lead = task.removeprefix("/tasks/"), {"PILLION_TOKEN": "token-of-lead"}

    assert task_id in (await sidecar.cli("tasks", "list", env=lead)).out
    assert "13800138000" in (await sidecar.cli("tasks", "show", task_id, env=lead)).out
    assert (await sidecar.cli("tasks", "approve", task_id, env={"PILLION_TOKEN": "token-of-bot"})).status == 1
    assert "succeeded" in (await sidecar.cli("tasks", "approve", task_id, env=lead)).out
    assert shop.received("/refunds") == [REFUND]


async def test_an_approved_write_that_may_have_happened_is_never_called_unsent(sidecar, shop):
    await sidecar.start(refund=rule(shop.url("/refunds"), retry="none"))
    shop.drops("/refunds")
    await sidecar.operator.post(f"/tasks/{(await repeat(sidecar, shop)).json()['task_id']}/approve")

    assert (await repeat(sidecar, shop)).json()["code"] == "outcome_unknown"


async def test_a_write_from_before_approval_was_required_is_not_sent_again_without_it(sidecar, shop):
    agent = await sidecar.start(save=rule(shop.url("/"), approval="none"))
    shop.answers("/", status=500)
    await agent.put(shop.url("/"))
    await sidecar.reload(save=rule(shop.url("/")))

    assert (await agent.put(shop.url("/"))).status_code == 428


async def test_a_webhook_announces_a_write_that_two_operators_approve_while_its_agent_waits(
    sidecar, shop, bank, monkeypatch
):
    monkeypatch.setenv("CHAT_URL", bank.url("/chat"))
    hook = {"url_env": "CHAT_URL", "secret_env": "SHOP_KEY", "template": {"text": "{agent}: {url} {link}"}}
    approval = {"roles": ["auditor"], "approvers": 2, "wait": "20s", "notify": "chat"}
    agent = await sidecar.start({"webhooks": {"chat": hook}}, pay=rule(shop.url("/pay"), "POST", approval=approval))

    paying = asyncio.create_task(agent.post(shop.url("/pay?a=@all"), json={}))
    await bank.arrived.wait()
    told = Webhook(ENVIRONMENT["SHOP_KEY"].encode()).verify(bank.requests[0].body, dict(bank.requests[0].headers))[
        "text"
    ]
    route = f"/tasks/{told.rpartition('#inbox/')[2]}/approve"

    assert told.startswith(f"bot: {shop.url('/pay?a=%40all')} http://127.0.0.1:{sidecar.admin_port}/")
    assert (await sidecar.operator.post(route)).json()["approvals_missing"] == 1
    assert (await sidecar.operator.post(route)).status_code == 409 and not shop.requests
    await sidecar.operator_client("clerk").post(route)
    assert (await paying).status_code == 201 and len(shop.requests) == 1
    assert "pillion-replayed" not in paying.result().headers
    assert (await agent.post(shop.url("/pay?a=@all"), json={})).headers["pillion-replayed"] == "true"


async def test_an_approver_sees_an_old_write_behind_newer_ones_of_others(sidecar, shop):
    finance = {"operators": {"cfo": {"token_env": "SHOP_KEY", "roles": ["finance"]}}}
    agent = await sidecar.start(
        finance, pay=rule(shop.url("/pay"), approval={"roles": "finance"}), note=rule(shop.url("/note"))
    )
    task_id = (await agent.post(shop.url("/pay"))).json()["task_id"]
    for number in range(3):
        await agent.post(shop.url("/note"), json=number)

    listed = await sidecar.operator.get(
        "/tasks?limit=2", headers={"authorization": f"Bearer {ENVIRONMENT['SHOP_KEY']}"}
    )

    assert [task["task_id"] for task in listed.json()["tasks"]] == [task_id]
