import asyncio
import json
from pathlib import Path

import pytest
from standardwebhooks import Webhook

from tests.support.needs import ROOT
from tests.support.sidecar import TOKENS, eventually, free_port, rule, served
from tests.support.upstream import upstream_server

READ = {"request": {"path": "/r"}, "loop": "none"}
WRITE = {
    "request": {"method": "POST", "path": "/w"},
    "params": {"n": {}},
    "approval": "none",
    "fallback": "retry_other",
}


@pytest.fixture
def down(sidecar, shop, bank):
    origins = {"shop": shop.origin, "bank": bank.origin, "down": f"http://127.0.0.1:{(port := free_port())}"}
    connectors = {name: {"type": "http", "base_url": origin} for name, origin in origins.items()}
    sidecar.configure(connectors=connectors, breaker={"failures": 3, "pause": "300ms"})
    return port


async def test_weights_come_out_as_written(sidecar, shop, bank, down):
    await sidecar.start(read=served({"shop": 10, "bank": 90}, **READ))

    for _ in range(100):
        await sidecar.invoke("read")

    assert (len(shop.requests), len(bank.requests)) == (10, 90)


async def test_a_write_moves_on_only_if_it_was_never_sent(sidecar, shop, bank, down):
    await sidecar.start(
        unsent=served({"down": 1, "bank": 0}, **WRITE),
        sent=served({"shop": 1, "bank": 0}, **WRITE),
        read=served({"shop": 1, "bank": 0}, **READ, fallback="retry_other"),
        strict=served({"down": 1, "bank": 0}, **READ),
    )
    shop.drops("/w"), shop.drops("/r")

    answers = [await sidecar.invoke("unsent", n=1), await sidecar.invoke("sent", n=2)]
    answers += [await sidecar.invoke("read"), await sidecar.invoke("strict")]

    assert [answer.status_code for answer in answers] == [200, 502, 200, 502]
    assert bank.received("/w") == [{"n": 1}]


@pytest.mark.parametrize("proxied", [False, True])
async def test_a_breaker_opens_probes_and_closes(sidecar, down, proxied):
    url = f"http://127.0.0.1:{down}/r"
    agent = await sidecar.start(read=served("down", **READ), host=rule(url, "GET", loop="none"))

    async def outcome():
        return (await (agent.get(url) if proxied else sidecar.invoke("read"))).json().get("code")

    async def works():
        return not await outcome()

    assert [await outcome() for _ in range(4)] == ["upstream_failed"] * 3 + ["circuit_open"]
    async with upstream_server(port=down):
        await eventually(works)
        assert await asyncio.gather(outcome(), outcome()) == [None, None]


async def test_a_remote_connector_registers_goes_stale_and_leaves(sidecar, shop, monkeypatch):
    monkeypatch.setenv("ERP_TOKEN", token := "whsec_c2VjcmV0LW9mLXRoZS1lcnA=")
    remote = {"type": "remote", "token_env": "ERP_TOKEN", "stale_after": "500ms"}
    sidecar.configure(connectors={"erp": remote, "other": remote | {"token_env": "SHOP_KEY"}})
    await sidecar.start(stock=served("erp", effect="read", loop="none"))
    hello = {
        "name": "erp",
        "url": shop.url("/erp"),
        "labels": {"site": "a"},
        "capabilities": [{"name": "stock"}, {"name": "wipe"}],
    }

    async def tell(what, body, token=token):
        return (
            await sidecar.operator.post(f"/hub/{what}", json=body, headers={"authorization": f"Bearer {token}"})
        ).status_code

    async def is_stale():
        return (await sidecar.connector("erp"))["health"] == "stale"

    assert [await tell("register", hello, TOKENS["lead"]), await tell("register", hello | {"name": "other"})] == [
        401,
        401,
    ]
    assert await tell("register", hello) == 200
    assert (await sidecar.invoke("stock", part=7)).is_success
    assert (await sidecar.invoke("wipe")).json()["code"] == "not_allowed"
    asked = Webhook(token).verify(shop.requests[0].body, dict(shop.requests[0].headers))
    assert (asked["arguments"], asked["caller"]["agent"]) == ({"part": 7}, "bot")
    assert (await sidecar.connector("erp"))["labels"] == {"site": "a"}
    await eventually(is_stale)
    assert "stale" in (await sidecar.invoke("stock")).text
    assert await tell("heartbeat", {"name": "erp"}) == 200 and (await sidecar.invoke("stock")).is_success
    assert await tell("leave", {"name": "erp"}) == 200 and (await sidecar.invoke("stock")).status_code == 502


async def test_the_debug_switch_shows_the_context_at_each_hop(sidecar, shop):
    crm = {"type": "http", "base_url": shop.origin, "headers": {"X-Key": {"value_env": "SHOP_KEY"}}}
    sidecar.configure(connectors={"crm": crm}, debug_context=True)
    await sidecar.spawn(read=served("crm", **READ))

    await sidecar.invoke("read")

    hops = [(line["hop"], line["agent"]) for line in map(json.loads, sidecar.log.splitlines()) if "hop" in line]
    assert hops == [("scheduler", "bot"), ("connector crm", "bot")] and "4711" not in sidecar.log


async def test_the_example_of_a_third_partys_connector_works(sidecar, tmp_path, monkeypatch):
    example = ROOT / "examples" / "legacy-connector"
    (installed := tmp_path / "site" / "pillion_legacy-1.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Name: pillion-legacy\nVersion: 1")
    entry = (example / "pyproject.toml").read_text().partition("[project.entry-points.")[2].replace('"', "")
    (installed / "entry_points.txt").write_text("[" + entry)
    monkeypatch.syspath_prepend(installed.parent), monkeypatch.syspath_prepend(example)

    async def warehouse(reader, writer):
        writer.write(b"OK 12\n" if await reader.readline() == b"STOCK A7\n" else b"NO\n")
        writer.close()

    async with await asyncio.start_server(warehouse, "127.0.0.1", port := free_port()):
        sidecar.configure(connectors={"store": {"type": "legacy", "options": {"host": "127.0.0.1", "port": port}}})
        await sidecar.start(stock=served("store", effect="read"))

        assert (await sidecar.invoke("stock", part="A7")).json() == {"result": {"part": "A7", "count": 12}}
        assert (await sidecar.invoke("stock", part="B1")).json()["error"] == "There is no such part."
    assert (await sidecar.invoke("stock", part="A7")).json()["retryable"]
    assert Path(example / "pillion_legacy.py").read_text() in (ROOT / "docs" / "extending.md").read_text()


async def test_an_http_pool_stays_large_when_another_of_its_keys_is_set(sidecar, shop):
    sidecar.configure(connectors={"shop": {"type": "http", "base_url": shop.origin, "pool": {"wait": "1s"}}})
    await sidecar.start()

    assert (await sidecar.connector("shop"))["pool"]["max_size"] == 512
