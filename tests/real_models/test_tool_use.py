"""A real model chooses among tools, behind llama.cpp."""

import pytest

from benchmarks.small_models import SERVER, TOOL_USER, serving
from tests.support.sidecar import served

pytestmark = pytest.mark.timeout(900)
NUMBER = {"id": {"type": "integer", "description": "Its number."}}


@pytest.fixture(scope="module")
def url():
    if not SERVER.exists():
        pytest.skip("llama.cpp is not installed; make test-models installs it with micromamba")
    with serving(TOOL_USER) as chat:
        yield chat


@pytest.mark.parametrize("node", [{"type": "tool_call"}, {"type": "react", "max_steps": 2}], ids=["tool_call", "react"])
async def test_the_model_picks_the_right_tool_and_sees_its_masked_result(sidecar, shop, url, node):
    connectors = {
        "llm": {"type": "model", "base_url": url, "model": "m"},
        "shop": {"type": "http", "base_url": shop.origin},
    }
    sidecar.configure(connectors=connectors)
    shop.answers("/devices/7", {"status": "running", "owner": "13800138000"})
    nodes = {"pick": node | {"tools": ["invoice", "device"], "max_output": 50, "temperature": 0}}
    patient = {"timeout": {"read": "10m"}}
    await sidecar.start(
        {"flows": {"ask": {"roles": "support", "model": "chat", "reflect": "none", "nodes": nodes, **patient}}},
        chat=served("llm", **patient),
        invoice=served("shop", description="Gets an invoice.", request={"path": "/invoices/{id}"}, params=NUMBER),
        device=served(
            "shop",
            description="Gets a device's status.",
            request={"path": "/devices/{id}"},
            params=NUMBER,
            mask={"response": "phone"},
        ),
    )

    answer = await sidecar.direct().post(
        "/invoke/ask", json={"question": "What is the status of device 7?"}, timeout=800
    )

    print(answer.text)
    assert {each.target for each in shop.requests} == {"/devices/7"}
    assert "running" in answer.text and "13800138000" not in answer.text
