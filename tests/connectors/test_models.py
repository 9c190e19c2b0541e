import asyncio

import openai
import pytest

from tests.support.sidecar import ENVIRONMENT, TOKENS, eventually, rule, served

HELLO = [{"role": "user", "content": "Hello"}]


def sdk(sidecar, connector="llm"):
    return openai.AsyncOpenAI(base_url=f"{sidecar.origin}/to/{connector}", api_key=TOKENS["bot"], max_retries=0)


async def test_the_sdk_reaches_the_configured_model_with_a_key_that_it_never_holds(sidecar, model):
    model.connectors["llm"]["api_key_env"] = "SHOP_KEY"
    sidecar.configure(connectors=model.connectors)
    await sidecar.start(chat=served("llm"), embed=served("embedder"))

    async with sdk(sidecar) as chat, sdk(sidecar, "embedder") as embedder:
        answer = await chat.chat.completions.create(model="the-dearest", messages=HELLO)
        vectors = await embedder.embeddings.create(model="any", input=["a"], encoding_format="float")

    assert (answer.choices[0].message.content, len(vectors.data[0].embedding)) == ("Done.", 256)
    assert model.asked == [{"model": "small", "messages": HELLO}]
    assert model.upstream.requests[0].headers["authorization"] == f"Bearer {ENVIRONMENT['SHOP_KEY']}"
    assert [(r["notes"]["input_tokens"], r["notes"]["output_tokens"]) for r in sidecar.records()] == [(30, 12), (5, 0)]
    assert [(await sidecar.connector(name))["asset"] for name in model.connectors] == ["model", "embedding"]


async def test_a_stream_is_masked_and_counted(sidecar, model):
    await sidecar.start(chat=served("llm", mask={"response": "phone"}))
    model.says("Call 13800138000 now", "Hello there")

    async with sdk(sidecar) as client:
        stream = await client.chat.completions.create(model="any", messages=HELLO, stream=True)
        text = "".join([chunk.choices[0].delta.content or "" async for chunk in stream])
    invoked = await sidecar.invoke("chat", messages=HELLO, stream=True)

    assert text == "Call 138****8000 now"
    assert invoked.headers["content-type"] == "text/event-stream"
    assert [record["notes"]["output_tokens"] for record in sidecar.records()] == [12, 12]


@pytest.mark.parametrize("is_proxied", [False, True])
async def test_a_token_budget_runs_out_and_failures_cost_nothing(sidecar, model, is_proxied):
    url, tokens = model.upstream.url("/v1/chat/completions"), {"max": 90, "per": "1h"}
    agent = await sidecar.start(
        chat=rule(url, effect="read", tokens=tokens) if is_proxied else served("llm", tokens=tokens)
    )
    model.says(400)

    answers = [
        await agent.post(url if is_proxied else f"{sidecar.origin}/invoke/chat", json={"messages": HELLO})
        for _ in range(4)
    ]

    assert [answer.status_code for answer in answers] == [400, 200, 200, 403]
    assert answers[-1].json()["code"] == "over_budget"
    assert "6 are left" in answers[-1].json()["detail"]


async def test_calls_at_once_cannot_overdraw_a_token_budget(sidecar, model):
    await sidecar.start(chat=served("llm", tokens={"max": 200, "per": "1h"}))

    await asyncio.gather(*(sidecar.invoke("chat", messages=HELLO, max_tokens=50) for _ in range(20)))

    assert 1 <= len(model.asked) <= 4


async def test_a_model_that_reports_no_usage_is_counted_by_a_guess(sidecar, model):
    await sidecar.start(chat=served("llm"))
    model.upstream.answers("/v1/chat/completions", {"choices": [{"message": {"content": "word " * 400}}]})

    await sidecar.invoke("chat", messages=HELLO)

    [notes] = [record["notes"] for record in sidecar.records()]
    assert notes["tokens_estimated"] and 500 < notes["output_tokens"] < 520


async def test_an_agent_without_the_capability_cannot_reach_the_model(sidecar, model):
    await sidecar.start(chat=served("llm"))

    answer = await sidecar.direct("other").post("/to/llm/chat/completions", json={"messages": HELLO})

    assert (answer.json()["code"], model.asked) == ("not_allowed", [])


@pytest.mark.parametrize("first", [b"", b'data: {"message": {"usage": {"input_tokens": 9, "output_tokens": 1}}}\n\n'])
async def test_an_abandoned_stream_costs_what_it_had_given(sidecar, model, first):
    await sidecar.start(chat=served("llm", tokens={"max": 5000, "per": "1h"}))
    words = b'data: {"delta": {"text": "%s"}}\n\n' % (b"word" * 1000)
    model.upstream.streams("/v1/chat/completions", [first + words, asyncio.Event()])
    request = {"messages": HELLO, "stream": True, "max_tokens": 4500}

    async with sidecar.direct().stream("POST", "/invoke/chat", json=request) as answer:
        async for line in answer.aiter_lines():
            if "word" in line:
                break

    [record] = await eventually(sidecar.records)
    assert record["notes"]["tokens_estimated"] and record["notes"]["output_tokens"] in (1000, 1001)
    assert "3,9" in (await sidecar.invoke("chat", **request)).json()["detail"]
