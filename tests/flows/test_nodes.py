import asyncio
import sys

import pytest
from aiohttp import web

from tests.support.models import calls
from tests.support.sidecar import run

PICK = {
    "pick": {
        "type": "tool_call",
        "tools": ["device", "payroll"],
        "next": {"func_call_success": "found", "func_no_match": "none", "error": "sorry"},
    },
    "found": {"type": "template", "value": "{{ nodes.pick.result }}"},
    "none": {"type": "chat"},
    "sorry": {"type": "template", "value": "sorry: {{ nodes.pick.error.code }}"},
}


async def ask(sidecar, question="Is device 7 up?", **more):
    answer = (await sidecar.invoke("ask", question=question, **more)).json()
    return answer.get("result", answer)


async def test_a_tool_call_is_guarded_masked_and_audited_under_one_trace(sidecar, flow, model):
    flow(PICK)
    await sidecar.start()
    model.says(calls("device", id=7))

    answer = await sidecar.invoke("ask", question="Is device 7 up?")

    assert answer.json()["result"] == {"up": True, "owner": "138****8000"}
    assert [tool["function"]["name"] for tool in model.asked[0]["tools"]] == ["device"]
    records = sidecar.records(trace=answer.headers["pillion-call-id"])
    assert [(each["agent"], each["capability"]) for each in records] == [
        ("bot", "chat"),
        ("bot", "device"),
        ("bot", "ask"),
    ]
    assert [(step["node"], step["branch"]) for step in records[-1]["notes"]["steps"]] == [
        ("pick", "func_call_success"),
        ("found", "done"),
    ]


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        ("They count up.", "Done."),
        (calls("device", id=700), "sorry: bad_arguments"),
        (calls("payroll"), "sorry: not_allowed"),
        (calls("note", id=1), "sorry: not_allowed"),
        ({"tool_calls": [{"function": {"name": "device", "arguments": "{oops"}}]}, "sorry: bad_arguments"),
        (500, "sorry: upstream_failed"),
    ],
)
async def test_a_tool_call_branches(sidecar, flow, shop, model, reply, result):
    flow(PICK)
    await sidecar.start()
    model.says(reply)

    assert (await ask(sidecar), shop.requests) == (result, [])


@pytest.mark.parametrize(("keys", "queries"), [({}, 0), ({"reflect": "none"}, 1)])
async def test_reflection_is_on_by_default(sidecar, flow, shop, model, keys, queries):
    flow(PICK, **keys)
    await sidecar.start()
    model.says(calls("device", id=7))
    model.judge = lambda case: "no" if "usually numbered" in case else "yes"

    await ask(sidecar, "How are devices usually numbered?")

    assert len(shop.requests) == queries


async def test_react_observes_a_refusal_and_goes_on_through_mcp(sidecar, flow, model):
    flow({"think": {"type": "react", "tools": "device"}})
    await sidecar.start()
    model.says(calls("device", id=700), calls("device", id=7), "It is up.")
    message = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "ask", "arguments": {"question": "Up?"}},
    }

    result = (await sidecar.direct().post("/mcp", json=message)).json()["result"]["structuredContent"]

    assert (result["answer"], [each["outcome"] for each in result["calls"]]) == ("It is up.", ["bad_arguments", "ok"])
    refusal, observed = (each["content"] for each in model.asked[-1]["messages"] if each["role"] == "tool")
    assert "does not allow this call" in refusal and "138****8000" in observed


@pytest.mark.parametrize(
    ("limit", "asked"), [({"max_steps": 3}, 3), ({"max_tokens": 80}, 2), ({"max_time": "0.5s"}, 1)]
)
async def test_react_stops_at_each_limit(sidecar, flow, shop, model, limit, asked):
    flow({"think": {"type": "react", "tools": "device", **limit}})
    await sidecar.start()
    shop.stalls("/devices/8")
    model.says(*[calls("device", id=8 if "max_time" in limit else 7)] * 9)

    assert ((await ask(sidecar))["stopped"], len(model.asked)) == (*limit, asked)


async def test_gather_reads_its_sources_at_once_and_names_those_that_failed(sidecar, flow, shop, model):
    sources = {
        name: {"capability": "device", "args": {"id": n}} for n, name in enumerate(["a", "b", "broken", "slow"], 1)
    }
    flow({"all": {"type": "gather", "source_timeout": "2s", "sources": sources | {"chosen": {"capability": "device"}}}})
    await sidecar.start()
    together = asyncio.Barrier(3)

    async def once_all_have_come(request):
        await together.wait()
        return web.json_response({"at": request.path})

    for number in 1, 2, 5:
        shop.on(f"/devices/{number}", once_all_have_come)
    shop.answers("/devices/3", status=500)
    shop.stalls("/devices/4")
    model.says(calls("device", id=5), "All is well [a].")

    result = await ask(sidecar)

    assert [each["name"] for each in result["sources"]] == ["a", "b", "chosen"]
    assert (
        result["answer"]
        == "All is well [a].\n\nThese sources failed: broken (upstream_failed), slow (upstream_timeout)."
    )
    assert '[chosen] {"at":"/devices/5"}' in model.asked[-1]["messages"][-1]["content"]


async def test_plain_and_custom_nodes(sidecar, flow):
    (sidecar.folder / "nodes").mkdir()
    (sidecar.folder / "nodes/mine.py").write_text(
        "import pillion\n"
        "class ShoutIt(pillion.Node):\n"
        "    text: str\n"
        "    async def run(self, step):\n"
        "        if step.request == 'quit': raise SystemExit\n"
        "        return step.render(self.text).upper()\n"
    )
    nodes = {
        "any": {"type": "condition", "if": "args.ids.size() > 0", "next": {"then": "look", "else": "shout"}},
        "look": {
            "type": "map",
            "over": "{{ args.ids }}",
            "max_items": 2,
            "each": {"type": "call", "capability": "device", "args": {"id": "{{ item }}"}},
        },
        "shout": {"type": "shout_it", "text": "{{ agent.region }}: {{ args.question }}"},
    }
    flow(nodes, {"flow_nodes": "nodes"}, params={"ids": {"type": "array"}, "question": {"type": "string"}})
    await sidecar.start()

    assert [each["up"] for each in await ask(sidecar, ids=[7, 7])] == [True, True]
    assert await ask(sidecar, "{{ agent.name }}", ids=[]) == "EAST: {{ AGENT.NAME }}"
    assert (await ask(sidecar, ids=[7, 700]))["detail"].startswith("ask stopped at look. The rule for device")
    assert (await ask(sidecar, "quit", ids=[]))["code"] == "internal_error"
    assert (await ask(sidecar, ids=[7, 7, 7]))["code"] == "too_large"


async def test_a_sidecar_without_flows_loads_none_of_their_code(sidecar):
    sidecar.write()
    code = (
        "import sys, pathlib, pillion.runtime.sidecar as s; s.Start(pathlib.Path('sidecar.yaml')); print(*sys.modules)"
    )

    loaded = (await run(sys.executable, "-c", code, cwd=sidecar.folder)).out

    assert "pillion.pipeline" in loaded and "pillion.flows" not in loaded


async def test_the_users_request_goes_to_the_judge_and_the_question_to_the_model(sidecar, flow, model):
    flow(PICK, mask={"request": "phone"})
    await sidecar.start()
    model.says(calls("device", id=7))

    await sidecar.invoke("ask", {"Pillion-User-Request": "Text 13800138000 if it is down"}, question="Is 7 up?")

    assert model.asked[0]["messages"][-1]["content"] == "Is 7 up?"
    assert "Text 138****8000 if it is down" in model.judged[0]


async def test_react_copes_with_odd_answers(sidecar, flow, model):
    flow({"think": {"type": "react", "tools": "device"}})
    await sidecar.start()
    model.says({"tool_calls": [{"function": {"name": "device", "arguments": "{oops"}}]}, "<think>Hm.</think>\nUp.")
    model.says({"refusal": "I cannot."}, "<think>Hm, and", 429)

    thought, declined, silent, busy = [await ask(sidecar) for _ in range(4)]

    assert model.asked[1]["messages"][2]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert (thought["answer"], declined["answer"], busy["retryable"]) == ("Up.", "I cannot.", True)
    assert silent["detail"] == "ask stopped at think. The model gave no answer."
