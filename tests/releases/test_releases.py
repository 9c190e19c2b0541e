"""Today's code, on what each release accepted and stored. The keys in these folders guard nothing."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from pillion.policy.load import load
from pillion.runtime.loading import tested as run_rule_tests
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
def told(request, release, sidecar, shop, model, monkeypatch):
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


async def test_its_stores_open_whole(sidecar, shop, told):
    agent = await sidecar.start()

    assert len((await sidecar.operator.get("/audit?event=all")).json()["records"]) == told["records"]
    assert (await sidecar.invoke("refund", {"idempotency-key": "first"}, n=70)).json() == told["refund"]
    assert (await sidecar.invoke("refund", n=31)).json()["code"] == "over_budget"
    assert (await sidecar.invoke("lost", n=1)).json()["task_id"] == told["lost"]
    assert (await agent.post(TICKETS, json={"n": 1})).json()["task_id"] == told["ticket"]
    assert "new seal" in (await sidecar.invoke("search", query="pump")).text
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
