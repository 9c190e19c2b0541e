"""Today's code, on what each release accepted and stored. The keys in these folders guard nothing."""

import json
import shutil
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from pillion.loading.loader import load
from pillion.loading.loader import tested as run_rule_tests
from tests.releases.every_kind import DONE, FLEET, HELD, KINDS, LOST, call, prepare
from tests.releases.scenario import KEY, TICKETS, configure, interface
from tests.support.databases import scratch_database
from tests.support.needs import service_url
from tests.support.sidecar import eventually

pytestmark = pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name
)


def test_nothing_has_left_the_interface(release):
    assert set((release / "interface.txt").read_text().splitlines()) - set(interface()) == set()


def test_its_rule_files_load_and_pass_their_tests(release):
    assert run_rule_tests(load(release / "examples/sidecar.yaml")).tests


@pytest.fixture(params=["local", "fleet"])
async def told(request, release, sidecar, shop, model, monkeypatch):
    shutil.copytree(release / "rules", sidecar.rules.parent, dirs_exist_ok=True)
    shutil.copy(release / "notes.db", sidecar.folder)
    with ExitStack() as stack:
        if request.param == "local":
            shutil.copytree(release / "data", sidecar.data)
            configure(sidecar, shop, model)
        else:
            schema, execute = stack.enter_context(scratch_database("postgres"))
            execute((release / "fleet.sql").read_text())
            monkeypatch.setenv("FLEET_URL", f"{service_url('POSTGRES_URL')}?search_path={schema}")
            monkeypatch.setenv("KEY", KEY)
            configure(sidecar, shop, model, shared={"postgres": {"url_env": "FLEET_URL"}, "key_env": "KEY"})
        yield json.loads((release / "told.json").read_text())[request.param] | {"is_local": request.param == "local"}
        await sidecar.stop()


async def test_its_stores_open_whole(sidecar, shop, told):
    agent = await sidecar.start()

    assert len((await sidecar.operator.get("/audit?event=all")).json()["records"]) == told["records"]
    assert (await sidecar.invoke("refund", {"idempotency-key": "first"}, n=70)).json() == told["refund"]
    assert (await sidecar.invoke("refund", n=31)).json()["code"] == "over_budget"
    assert (await sidecar.invoke("lost", n=1)).json()["task_id"] == told["lost"]
    assert (await agent.post(TICKETS, json={"n": 1})).json()["task_id"] == told["ticket"]
    assert "new seal" in (await sidecar.invoke("search", query="pump")).text
    as_another = await agent.post(TICKETS, json={"n": 1}, headers={"authorization": "Bearer another"})
    assert as_another.json()["code"] == "possible_duplicate"
    assert not shop.requests
    if told["is_local"]:
        assert (await sidecar.direct("other").get("/capabilities")).json()["code"] == "agent_degraded"

    await sidecar.invoke("text", n=told["token"])
    for task in "ticket", "flow":
        await sidecar.operator.post(f"/tasks/{told[task]}/approve")
    await eventually(lambda: len(shop.requests) == 3)

    assert sorted(str(request.json["n"]) for request in shop.requests) == ["1", "13800138000", "2"]
    assert (await sidecar.invoke("ask", question="Do it.")).json()["result"]["calls"] == [
        {"tool": "held", "outcome": "ok"}
    ]
    await sidecar.stop()
    assert (await sidecar.cli("audit", "verify", *["--shared"] * (not told["is_local"]))).status == 0


@pytest.fixture(params=["local", "fleet"])
async def tasks(request, release, sidecar, shop, monkeypatch):
    kept = release / "every-kind"
    with ExitStack() as stack:
        if request.param == "local":
            shutil.copytree(kept / "data", sidecar.data)
        else:
            schema, execute = stack.enter_context(scratch_database("postgres"))
            execute((kept / "fleet.sql").read_text())
            monkeypatch.setenv("FLEET_URL", f"{service_url('POSTGRES_URL')}?search_path={schema}")
            monkeypatch.setenv("KEY", KEY)
        prepare(sidecar, shop, **({} if request.param == "local" else FLEET))
        await sidecar.start()
        yield json.loads((kept / "told.json").read_text())[request.param]
        await sidecar.stop()


@pytest.mark.parametrize("kind", KINDS)
async def test_its_tasks_can_be_approved_resolved_and_fetched_and_none_is_sent_twice(sidecar, shop, tasks, kind):
    outcome = '"affected":1' if kind == "query" else "138****8000"
    held, done, lost = (tasks.get(f"{kind} {n}") for n in (HELD, DONE, LOST))

    assert held in (await call(sidecar, kind, HELD)).text
    assert outcome in (await call(sidecar, kind, DONE)).text
    assert outcome in (await sidecar.direct().get(f"/tasks/{done}")).text
    if lost:
        assert "outcome_unknown" in (await call(sidecar, kind, LOST)).text
        assert (await sidecar.operator.post(f"/tasks/{lost}/resolve", json={"as": "succeeded"})).is_success
        assert "succeeded" in (await call(sidecar, kind, LOST)).text
    assert not shop.requests

    assert (await sidecar.operator.get(f"/tasks/{held}")).json()["request"]["arguments"] == [["n", "1"]]
    await sidecar.operator.post(f"/tasks/{held}/approve")
    assert outcome in (await call(sidecar, kind, HELD)).text
    with closing(sqlite3.connect(sidecar.folder / "shop.db")) as database:
        assert len(shop.requests) + len(database.execute("SELECT n FROM notes").fetchall()) == 1
