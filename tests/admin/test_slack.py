"""Deciding from Slack, against a mock. Slack's own SDK signs the callbacks and validates the blocks."""

import json
import time
from urllib.parse import urlencode

import pytest
from slack_sdk.models.blocks import Block
from slack_sdk.signature import SignatureVerifier

from tests.support.sidecar import PEOPLE, eventually, rule
from tests.support.upstream import upstream_server


@pytest.fixture
async def slack(sidecar, shop, monkeypatch):
    monkeypatch.setenv("SLACK_SECRET", "signing-secret")
    (sidecar.folder / "rules/people.yaml").write_text(PEOPLE.replace("LEAD_TOKEN,", "LEAD_TOKEN, slack_user: U1,"))
    sidecar.configure(slack={"signing_secret_env": "SLACK_SECRET", "team_id": "T1"})
    async with upstream_server() as slack:
        hooks = {"webhooks": {"desk": {"url": slack.url("/hook"), "slack": True}}}
        agent = await sidecar.start(hooks, refund=rule(shop.url("/refunds"), approval={"notify": "desk"}))
        await agent.post(shop.url("/refunds"), json={"amount": 80, "phone": "13800138000", "why": "<!here>\namount: 1"})
        [slack.message] = await eventually(lambda: slack.received("/hook"))
        yield slack


async def press(sidecar, slack, button=0, user="U1", team="T1", secret="signing-secret", age=0):
    action = slack.message["blocks"][-1]["elements"][button]
    payload = {
        "type": "block_actions",
        "user": {"id": user, "team_id": team},
        "team": {"id": "T1"},
        "actions": [action],
    }
    body = urlencode({"payload": json.dumps(payload | {"response_url": slack.url("/reply"), "message": slack.message})})
    sent = str(int(time.time()) - age)
    signature = SignatureVerifier(secret).generate_signature(timestamp=sent, body=body)
    headers = {"x-slack-request-timestamp": sent, "x-slack-signature": signature}
    return (await sidecar.operator_client(None).post("/slack", content=body, headers=headers)).status_code


async def test_the_message_has_masked_arguments_and_its_button_approves_once(sidecar, slack, shop):
    for block in Block.parse_all(slack.message["blocks"]):
        block.validate_json()
    arguments = slack.message["blocks"][1]["text"]["text"]
    assert arguments == "amount: 80\nphone: 138****8000\nwhy: &lt;!here&gt;\\namount: 1"

    for count in 1, 2:
        assert await press(sidecar, slack) == 200
        await eventually(lambda count=count: len(slack.received("/reply")) == count and shop.requests)

    first, second = slack.received("/reply")
    assert first["text"] == "Approved by lead." and "pillion_approve" not in str(first)
    assert second["response_type"] == "ephemeral" and len(shop.requests) == 1


async def test_its_other_button_rejects(sidecar, slack):
    await press(sidecar, slack, button=1)
    await eventually(lambda: slack.received("/reply"))

    [task] = (await sidecar.operator.get("/tasks")).json()["tasks"]
    assert (task["reason"], task["decided_by"]) == ("rejected", "lead")


@pytest.mark.parametrize("how", [{"secret": "guessed"}, {"age": 400}, {"user": "U2"}, {"team": "T2"}], ids=str)
async def test_nobody_else_decides(sidecar, slack, how):
    if await press(sidecar, slack, **how) != 401:
        assert "nothing was decided" in (await eventually(lambda: slack.received("/reply")))[0]["text"]

    assert (await sidecar.operator.get("/overview")).json()["held"] == 1
