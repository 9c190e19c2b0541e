"""One task of every kind in every state. `python -m tests.releases.every_kind` stores them with the installed release."""

import json
import os
import re
import shutil
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import uvloop
from aiohttp import web

from pillion.listeners.certificates import Authority
from tests.releases.scenario import KEY
from tests.support.databases import scratch_database
from tests.support.mcp_client import mcp_rule
from tests.support.sidecar import ENVIRONMENT, Sidecar, rule, run, served
from tests.support.upstream import upstream_server

SHOP = "http://127.0.0.1:9"  # never dialled: the mock shop is the upstream proxy, so that this need not change
KINDS = ("proxied", "reverse", "mcp", "invoked", "query")
HELD, DONE, LOST = 1, 2, 3
FLEET = {"shared": {"postgres": {"url_env": "FLEET_URL"}, "key_env": "KEY"}}


def prepare(sidecar, shop, **config):
    async def answer(request):
        sent = shop.requests[-1].json
        if sent.get("params", {}).get("arguments", sent)["n"] == LOST:
            request.transport.abort()
        result = {"content": [{"type": "text", "text": "call 13800138000"}]}
        return web.json_response({"jsonrpc": "2.0", "id": sent["id"], "result": result} if "id" in sent else result)

    for kind in KINDS:
        shop.on(f"/{kind}", answer)
    with closing(sqlite3.connect(sidecar.folder / "shop.db")) as database:
        database.execute("CREATE TABLE notes (n)")
    connectors = {"shop": {"type": "http", "base_url": SHOP}, "db": {"type": "sqlite", "path": "shop.db"}}
    audit = {"retention": {"max_age": "9000d"}}
    sidecar.configure(
        connectors=connectors, upstream_proxy={"url": shop.origin}, instance="kept", audit=audit, **config
    )
    keys = {"retry": {"keep": "9000d", "window": "9000d"}, "mask": {"response": "phone"}}
    sidecar.write(
        proxied=rule(f"{SHOP}/proxied", "POST", **keys),
        reverse=rule(f"{SHOP}/reverse", "POST", **keys),
        mcp_tool=mcp_rule(f"{SHOP}/mcp", "note", **keys),
        invoked=served("shop", request={"method": "POST", "path": "/invoked"}, params={"n": {}}, **keys),
        query=served("db", query="INSERT INTO notes VALUES (:n)", params={"n": {}}, **keys),
    )


def call(sidecar, kind, n):
    if kind == "mcp":
        params = {"name": "note", "arguments": {"n": n}}
        return sidecar.agent.post(
            f"{SHOP}/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        )
    if kind in ("invoked", "query"):
        return sidecar.invoke(kind, n=n)
    url = f"{sidecar.origin}/to/shop/reverse" if kind == "reverse" else f"{SHOP}/proxied"
    return sidecar.agent.post(url, json={"n": n}, headers={"user-agent": "agent", "cookie": "session=1"})


async def fill(folder, **config):
    sidecar, tasks = Sidecar(folder, Authority.new("Unused")), {}
    async with upstream_server() as shop:
        prepare(sidecar, shop, **config)
        await sidecar.start()
        for kind, n in ((kind, n) for kind in KINDS for n in (HELD, DONE, LOST) if (kind, n) != ("query", LOST)):
            tasks[f"{kind} {n}"] = task_id = re.search(r'task_id": ?"(\w+)', (await call(sidecar, kind, n)).text)[1]
            if n != HELD:
                await sidecar.operator.post(f"/tasks/{task_id}/approve")
        await sidecar.stop()
    return tasks


async def dump(schema):
    text = (await run("pg_dump", "--inserts", "--no-owner", "-n", schema, os.environ["POSTGRES_URL"])).out
    lines = re.sub(r"(?m)^(?:--|\\|SET |SELECT pg_catalog.set_config|CREATE SCHEMA|$).*\n", "", text)
    return lines.replace(f"{schema}.", "")


async def main():
    home = Path(__file__).parent / version("pillion") / "every-kind"
    with tempfile.TemporaryDirectory() as scratch, scratch_database("postgres") as (schema, _):
        told = {"local": await fill(local := Path(scratch) / "local")}
        shutil.copytree(local / ".pillion", home / "data", ignore=shutil.ignore_patterns("*lock", "*-shm", "*-wal"))
        os.environ.update(FLEET_URL=f"{os.environ['POSTGRES_URL']}?search_path={schema}", KEY=KEY)
        told["fleet"] = await fill(Path(scratch) / "fleet", **FLEET)
        (home / "fleet.sql").write_text(await dump(schema))
    (home / "told.json").write_text(json.dumps(told, indent=2) + "\n")


if __name__ == "__main__":
    os.environ |= ENVIRONMENT
    uvloop.run(main())
