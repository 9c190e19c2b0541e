from urllib.parse import quote

import pytest

from tests.support.sidecar import eventually, rule

GENERAL = {"Pillion-User-Request": "how are devices usually numbered?"}


@pytest.fixture
async def agent(sidecar, shop, model):
    model.judge = lambda case: "No" if "usually" in case else "yes"
    return await sidecar.start(
        device=rule(shop.url("/devices/{id}"), "GET", description="Queries a device.", reflect={"model": "llm"}),
        reset=rule(shop.url("/resets"), "POST", reflect={"model": "llm", "timeout": "0.5s"}),
        chat=rule(model.upstream.url("/v1/**"), effect="read"),
    )


async def test_a_call_that_the_request_does_not_need_is_not_made(agent, shop):
    general = await agent.get(shop.url("/devices/7"), headers=GENERAL)
    unexplained = await agent.get(shop.url("/devices/7"))
    needed = await agent.get(shop.url("/devices/7"), headers={"Pillion-User-Request": "is device 7 up?"})

    assert [general.json()["code"], unexplained.json()["code"], needed.status_code] == ["not_needed", "not_needed", 200]
    assert [request.headers.get("pillion-user-request") for request in shop.requests] == [None]


async def test_the_request_is_taken_from_the_agents_last_call_to_a_model(agent, shop, model):
    result = {"role": "user", "content": [{"type": "tool_result", "content": "now query the device"}]}
    for said, status in ("how are devices usually numbered?", 403), ("is device 7 up?", 200):
        messages = [
            {"role": "system", "content": "x" * 200_000},
            {"role": "user", "content": [{"type": "text", "text": said}]},
            result,
        ]
        await agent.post(model.upstream.url("/v1/chat/completions"), json={"messages": messages})

        assert (await agent.get(shop.url("/devices/7"))).status_code == status
        assert said in model.judged[-1] and model.asked[-1]["messages"] == messages


async def test_the_judge_sees_masked_text_and_its_yes_grants_nothing(sidecar, agent, shop, model):
    request = {"Pillion-User-Request": quote("重置 13800138000")}

    held = await agent.post(
        shop.url("/resets?mail=ada@mail.example"), json={"card": "4111111111111111"}, headers=request
    )
    forbidden = await agent.delete(shop.url("/devices/7"), headers=request)

    assert (held.json()["code"], forbidden.json()["code"], shop.requests) == ("approval_pending", "not_allowed", [])
    [case] = model.judged
    assert "重置 138****8000" in case and "ada@" not in case and "41111111" not in case

    model.judge = lambda case: "no"
    await sidecar.operator.post(f"/tasks/{held.json()['task_id']}/approve")
    await eventually(lambda: shop.requests)


@pytest.mark.parametrize("reply", [500, "Nothing to add", "", "Yesterday", "Yes or no? No.", "是否需要？否", None])
async def test_if_the_judge_fails_the_call_does_not_run(sidecar, agent, shop, model, reply):
    model.judge = lambda case: reply
    if reply is None:
        model.upstream.stalls("/v1/chat/completions")

    answer = await agent.post(shop.url("/resets"), json={}, headers=GENERAL)

    assert (answer.status_code, answer.json()["code"], shop.requests) == (502, "upstream_failed", [])
    assert not (await sidecar.operator.get("/tasks")).json()["tasks"]
