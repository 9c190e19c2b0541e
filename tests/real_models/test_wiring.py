"""Against llama.cpp. The models are too small to be right often, so these check only that the parts fit."""

import openai
import pytest

from benchmarks.small_models import CHAT, EMBEDDING, SERVER, serving
from tests.support.factory import ask_the_factory
from tests.support.sidecar import TOKENS, served

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def urls():
    if not SERVER.exists():
        pytest.skip("llama.cpp is not installed; make test-models installs it with micromamba")
    with serving(CHAT) as chat, serving(EMBEDDING) as embedding:
        yield chat, embedding


async def test_the_factory_example_runs(sidecar, monkeypatch, urls):
    result, _ = await ask_the_factory(sidecar, monkeypatch, *urls)
    by_meaning = await sidecar.direct().post("/invoke/search_notes", json={"query": "When can I get lunch?"})

    print(result)
    assert result["answer"].strip() and result["failed"] == []
    assert next(each for each in result["sources"] if each["name"] == "notes")["documents"][0] == "notes/line-3.md"
    assert by_meaning.json()["result"]["passages"][0]["source"] == "notes/site.txt"
    assert sidecar.records(capability="line_output")[0]["notes"]["judge_tokens"] > 100


async def test_a_stream_is_counted_by_the_servers_own_figures(sidecar, urls):
    sidecar.configure(connectors={"llm": {"type": "model", "base_url": urls[0], "model": CHAT}})
    await sidecar.start(chat=served("llm"))
    messages = [{"role": "user", "content": "What is the capital of France?"}]

    async with openai.AsyncOpenAI(base_url=f"{sidecar.origin}/to/llm", api_key=TOKENS["bot"]) as client:
        stream = await client.chat.completions.create(
            model="any", messages=messages, stream=True, temperature=0, max_tokens=20
        )
        text = "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

    assert "Paris" in text
    notes = sidecar.records()[0]["notes"]
    assert 0 < notes["output_tokens"] <= 20 and "tokens_estimated" not in notes


async def test_the_server_takes_a_flows_tools(sidecar, shop, urls):
    connectors = {
        "llm": {"type": "model", "base_url": urls[0], "model": CHAT},
        "shop": {"type": "http", "base_url": shop.origin},
    }
    sidecar.configure(connectors=connectors)
    nodes = {"think": {"type": "react", "tools": "device", "max_steps": 2, "max_output": 40, "temperature": 0}}
    device = served(
        "shop", description="Gets a device's status.", request={"path": "/{id}"}, params={"id": {"type": "integer"}}
    )
    await sidecar.start(
        {"flows": {"ask": {"roles": "support", "model": "chat", "nodes": nodes}}}, chat=served("llm"), device=device
    )

    result = (await sidecar.invoke("ask", question="Is device 7 up?")).json()["result"]

    assert result["answer"] or result["calls"]
