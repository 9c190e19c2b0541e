"""`python -m tests.releases.keep` adds this release's folder. It needs POSTGRES_URL and pg_dump."""

import json
import os
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import uvloop

from pillion.listeners.certificates import Authority
from tests.releases.every_kind import dump
from tests.releases.scenario import KEY, TICKETS, configure, interface
from tests.support.databases import scratch_database
from tests.support.models import ScriptedModel, calls
from tests.support.needs import ROOT
from tests.support.sidecar import ENVIRONMENT, Sidecar, rule, served
from tests.support.upstream import upstream_server

HOME = Path(__file__).parent / version("pillion")
LONG = {"retry": {"keep": "9000d", "window": "9000d"}}


def post(path, **keys):
    return served("shop", request={"method": "POST", "path": path}, params={"n": {}}, **LONG, **keys)


async def fill(folder, **config):
    """Returns what the agent was told, for the test to ask again."""
    sidecar = Sidecar(folder, Authority.new("Unused"))
    async with upstream_server() as shop, upstream_server() as models:
        configure(sidecar, shop, model := ScriptedModel(models), **config)
        flow = {"roles": "support", "model": "chat", "nodes": {"think": {"type": "react", "tools": "held"}}}
        sidecar.write(
            {"flows": {"ask": flow}},
            ticket=rule(TICKETS, "POST", **LONG),
            held=post("/held"),
            refund=post("/refunds", approval="none", budget={"argument": "n", "max": 100, "per": "9000d"}),
            lost=post("/lost", approval="none"),
            text=post("/texts", approval="none", unmask="phone"),
            customer=served("shop", request={"path": "/customer"}, mask={"response": "phone", "style": "token"}),
            chat=served("llm"),
            search=served("notes"),
        )
        (folder / "pumps.md").write_text("A leaking pump needs a new seal.")
        await sidecar.cli("ingest", "pumps.md")
        agent = await sidecar.start()
        shop.drops("/lost")
        shop.answers("/customer", {"phone": "13800138000"})
        model.says(calls("held", n=2))
        told = {
            "refund": (await sidecar.invoke("refund", {"idempotency-key": "first"}, n=70)).json(),
            "lost": (await sidecar.invoke("lost", n=1)).json()["task_id"],
            "ticket": (await agent.post(TICKETS, json={"n": 1})).json()["task_id"],
            "flow": (await sidecar.invoke("ask", question="Do it.")).json()["task_id"],
            "token": (await sidecar.invoke("customer")).json()["result"]["phone"],
        }
        (await sidecar.operator.post("/agents/other/degrade", json={"to": "block", "for": "9000d"})).raise_for_status()
        await sidecar.stop()
    return told | {"records": len(sidecar.records(event="all"))}


async def main():
    HOME.mkdir()
    with tempfile.TemporaryDirectory() as scratch, scratch_database("postgres") as (schema, _):
        told = {"local": await fill(local := Path(scratch) / "local")}
        shutil.copytree(local / ".pillion", HOME / "data", ignore=shutil.ignore_patterns("*lock", "*-shm", "*-wal"))
        shutil.copytree(local / "rules", HOME / "rules")
        shutil.copy(local / "notes.db", HOME)
        os.environ.update(FLEET_URL=f"{os.environ['POSTGRES_URL']}?search_path={schema}", KEY=KEY)
        told["fleet"] = await fill(
            Path(scratch) / "fleet", shared={"postgres": {"url_env": "FLEET_URL"}, "key_env": "KEY"}
        )
        (HOME / "fleet.sql").write_text(await dump(schema))
    shutil.copytree(ROOT / "rules", HOME / "examples/rules")
    shutil.copy(ROOT / "sidecar.yaml", HOME / "examples")
    (HOME / "told.json").write_text(json.dumps(told, indent=2) + "\n")
    (HOME / "interface.txt").write_text("\n".join(interface()) + "\n")


os.environ |= ENVIRONMENT
uvloop.run(main())
