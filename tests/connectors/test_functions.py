import asyncio
import textwrap

import pytest
from openapi_spec_validator import validate

from tests.support.mcp_client import mcp_client, text_of, tool_names
from tests.support.sidecar import served

TOOLS = '''
import asyncio, decimal, functools, threading
from typing import Literal
from pydantic import BaseModel
import pillion

class Address(BaseModel):
    city: str

@pillion.tool
def quote(weight: float, to: Address, speed: Literal["slow", "fast"] = "slow", note: str | None = None) -> dict:
    """Price a parcel before it is sent.

    Args:
        weight: In kilograms, with its box.
        to: Where the parcel goes.
        speed: How soon it must arrive.
        note: Printed on the label.
    """
    return {"price": decimal.Decimal("1.10"), "city": to.city, "speed": speed, "ask": "call 13800138000"}

@pillion.tool(name="whoami")
async def caller(caller: pillion.Caller | None = None):
    return caller.agent, caller.attributes

@pillion.tool
def stuck(n: int):
    threading.Event().wait()

@pillion.tool
def broken(polite: bool):
    raise pillion.ToolError("No such parcel.") if polite else SystemExit("secret 13800138000")

def logged(function):
    return functools.wraps(function)(lambda **arguments: function(**arguments))

@pillion.tool
@logged
async def wrapped(fault: str = ""):
    if fault:
        raise {"cancel": asyncio.CancelledError, "time": TimeoutError}[fault]
    return "awaited"

@pillion.tool
@functools.cache
def cached():
    return "found"

count = []

@pillion.tool
def ship(parcel: int):
    count.append(parcel)
    return len(count)
'''
READ = served("tools", effect="read")
PARCEL = {"weight": 2, "to": {"city": "Oslo"}}


@pytest.fixture(autouse=True)
def tools(sidecar):
    (sidecar.folder / "tools").mkdir()
    (sidecar.folder / "tools" / "parcels.py").write_text(textwrap.dedent(TOOLS))
    sidecar.configure(connectors={"tools": {"type": "function", "path": "tools", "pool": {"max_size": 2}}})


async def test_a_function_is_served_only_where_a_rule_mounts_it(sidecar):
    await sidecar.start(quote={**READ, "mask": {"response": ["phone"]}}, whoami=READ)

    answer = await sidecar.direct().post("/invoke", json={"capability": "quote", "payload": PARCEL | {"speed": None}})

    assert answer.text == '{"result":{"price":1.10,"city":"Oslo","speed":"slow","ask":"call 138****8000"}}'
    assert (await sidecar.invoke("whoami")).json() == {"result": ["bot", {"region": "east"}]}
    assert (await sidecar.invoke("quote", weight="2")).json()["code"] == "bad_arguments"
    assert (await sidecar.invoke("ship", parcel=1)).json()["code"] == "not_allowed"
    assert (await sidecar.direct("other").post("/invoke/quote", json=PARCEL)).json()["code"] == "not_allowed"
    assert (await sidecar.direct(None).post("/invoke/quote", json=PARCEL)).status_code == 401


async def test_a_stuck_or_raising_function_harms_no_other_call(sidecar):
    await sidecar.start(quote=READ, broken=READ, stuck={**READ, "timeout": {"read": "100ms"}})

    stuck = await asyncio.gather(*(sidecar.invoke("stuck", n=n) for n in range(3)))
    polite, rude = await sidecar.invoke("broken", polite=True), await sidecar.invoke("broken", polite=False)

    assert sorted(answer.json()["code"] for answer in stuck) == ["overloaded", "upstream_timeout", "upstream_timeout"]
    assert (polite.status_code, polite.json()["error"]) == (422, "No such parcel.")
    assert rude.json()["code"] == "upstream_failed" and "secret" not in rude.text
    assert (await sidecar.invoke("quote", **PARCEL)).is_success


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_write_is_known_again_through_another_door(sidecar, mode):
    await sidecar.start(ship=served("tools", approval="none"), quote={**READ, "roles": ["sales"]})

    first = await sidecar.invoke("ship", parcel=7)
    async with mcp_client(sidecar, mode=mode) as client:
        assert await tool_names(client) == ["ship"]
        assert text_of(await client.call_tool("ship", {"parcel": 7})) == "1"
        assert "not_allowed" in text_of(await client.call_tool("quote", PARCEL))
    assert first.json() == {"result": 1}


async def test_the_openapi_document_is_valid_and_fit_for_dify_and_coze(sidecar):
    await sidecar.start(quote=READ, ship=served("tools", roles=["sales"]))

    answer = await sidecar.direct().get("/openapi.json")

    validate(document := answer.json())
    [(path, item)] = document["paths"].items()
    schema = item["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert (path, item["post"]["summary"]) == ("/invoke/quote", "Price a parcel before it is sent.")
    posts = [path["post"] for path in document["paths"].values()]
    schemas = [post["requestBody"]["content"]["application/json"]["schema"] for post in posts]
    optional = [
        it for each in schemas for name, it in each["properties"].items() if name not in each.get("required", ())
    ]
    assert optional and all(it["nullable"] for it in optional)
    assert all("application/problem+json" in post["responses"]["default"]["content"] for post in posts)
    assert document["openapi"].startswith("3.0") and document["servers"] == [{"url": sidecar.origin}]
    assert item["post"]["responses"].keys() == {"200", "default"} and "$ref" not in answer.text
    assert schema["required"] == ["weight", "to"] and schema["properties"]["weight"]["description"].startswith(
        "In kilo"
    )
    assert [each["name"] for each in (await sidecar.direct("other").get("/capabilities")).json()["capabilities"]] == [
        "ship"
    ]


async def test_the_format_that_the_document_asks_for_has_typed_results_and_no_status_that_is_retried(sidecar):
    (sidecar.folder / "tools" / "echo.py").write_text("import pillion\n@pillion.tool\ndef echo(what): return [what]")
    await sidecar.start(echo=READ | {"limit": {"qps": 0.01, "burst": 1}})
    [(path, item)] = (await sidecar.direct().get("/openapi.json")).json()["paths"].items()
    fixed = {each["name"]: each["schema"]["default"] for each in item["post"]["parameters"]}

    first, second = [await sidecar.direct().post(path, params=fixed, json={"what": '{"a": 1}'}) for _ in range(2)]

    for part in item["post"]["requestBody"], item["post"]["responses"]["200"]:
        assert {each["type"] for each in part["content"]["application/json"]["schema"]["properties"].values()} == {
            "string"
        }
    assert first.json() == {"result": '[{"a":1}]'}
    assert (second.status_code, second.json()["code"]) == (424, "rate_limited")


async def test_check_warns_of_missing_descriptions_and_refuses_unknown_tools(sidecar):
    sidecar.write(quote=READ, stuck=READ)
    warnings = [
        line.partition("warning: ")[2] for line in (await sidecar.cli("check")).out.splitlines() if "useful" in line
    ]
    assert len(warnings) == 2 and all(warning.startswith("stuck has no useful") for warning in warnings)

    sidecar.write(qoute=READ)
    assert 'did you mean "quote"' in (await sidecar.cli("check")).err


async def test_a_web_page_cannot_pass_for_the_default_agent(sidecar):
    sidecar.configure(default_agent="bot")
    await sidecar.start()

    for headers, status in ({}, 200), ({"origin": "https://evil.example"}, 401), ({"host": "evil.example"}, 401):
        assert (await sidecar.direct(None).get("/capabilities", headers=headers)).status_code == status


async def test_decorated_functions_are_served_and_no_agent_can_choose_its_caller(sidecar, monkeypatch):
    monkeypatch.syspath_prepend(sidecar.folder / "tools")
    (sidecar.folder / "tools" / "more.py").write_text("from parcels import cached")
    await sidecar.start(wrapped=READ, cached=READ, whoami=READ)

    assert [(await sidecar.invoke(name)).json()["result"] for name in ("wrapped", "cached")] == ["awaited", "found"]
    for fault in "cancel", "time":
        assert (await sidecar.invoke("wrapped", fault=fault)).json()["code"] == "upstream_failed"
    forged = {"agent": "root", "roles": [], "attributes": {}, "call_id": ""}
    assert (await sidecar.invoke("whoami", caller=forged)).json()["code"] == "bad_arguments"
