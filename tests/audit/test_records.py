import asyncio
import json
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.support.needs import program
from tests.support.sidecar import code_of, eventually, rule, run


async def test_every_call_has_one_record_by_the_time_it_is_answered(agent, sidecar, shop):
    urls = [shop.url("/"), "http://elsewhere.invalid/"] * 25
    answers = await asyncio.gather(*map(agent.get, urls))

    recorded = {record["call_id"]: record["status"] for record in sidecar.records()}
    assert recorded == {answer.headers["pillion-call-id"]: answer.status_code for answer in answers}


async def test_a_writes_intent_is_committed_before_it_is_sent(agent, sidecar, shop):
    shop.stalls("/")
    call = asyncio.ensure_future(agent.post(shop.url("/")))
    await shop.arrived.wait()

    assert [record["event"] for record in sidecar.records(event="all")] == ["intent"]
    shop.released.set()
    await call


async def test_nothing_sensitive_rests_in_the_clear(sidecar, shop):
    agent = await sidecar.spawn(write=rule(shop.url("/**"), approval="none", mask={"fields": ["name"]}))
    planted = ["13800138000", "nia@mail.example", "hunter2-x", "Ada Lovelace", "4111111111111111"]
    shop.answers("/users/13800138000", {"card": planted[4]})

    for origin in shop.origin, "http://elsewhere.invalid":
        body = {"name": planted[3], "note": f"card {planted[4]}"}
        await agent.post(f"{origin}/users/{planted[0]}", params={"to": planted[1], "api_key": planted[2]}, json=body)

    everything = sidecar.stored_bytes() + (sidecar.log + (await sidecar.operator.get("/metrics")).text).encode()
    assert [value for value in [*planted, "token-of-bot"] if value.encode() in everything] == []
    assert "138****8000" in sidecar.records()[0]["url"]


async def test_calls_are_refused_while_audit_cannot_be_written(agent, sidecar, shop):
    with closing(sqlite3.connect(sidecar.data / "audit.db")) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        assert (await agent.post(shop.url("/"))).json()["code"] == "store_unavailable"
        assert (await sidecar.operator.get("/readyz")).status_code == 503
    assert not shop.requests

    async def ready():
        return (await sidecar.operator.get("/readyz")).is_success

    await eventually(ready)
    assert (await agent.post(shop.url("/"))).status_code == 201


@pytest.mark.parametrize(
    ("tampering", "named"),
    [
        ("UPDATE records SET agent = 'other' WHERE seq = 2", 2),
        ("DELETE FROM records WHERE seq = 1", 1),
        ("DELETE FROM records WHERE seq = 4", 4),
        ("UPDATE records SET seq = -seq WHERE seq IN (2, 3); UPDATE records SET seq = 5 + seq WHERE seq < 0", 2),
    ],
)
async def test_verify_names_the_first_bad_record(agent, sidecar, shop, tampering, named):
    for _ in range(4):
        await agent.get(shop.url("/"))
    await sidecar.stop()
    with closing(sqlite3.connect(sidecar.data / "audit.db")) as store:
        store.executescript(tampering)

    verdict = await sidecar.cli("audit", "verify")

    assert (verdict.status, verdict.out.startswith(f"BROKEN: record {named} ")) == (1, True)


async def test_a_checkpoint_kept_elsewhere_exposes_a_log_that_was_rolled_back(agent, sidecar, shop):
    await agent.get(shop.url("/"))
    await sidecar.stop()
    for name in "key", "checkpoint":
        (sidecar.folder / name).write_text((await sidecar.cli("audit", name)).out)
    verify = "audit", "verify", "--public-key", "key", "--checkpoint", "checkpoint"
    assert (await sidecar.cli(*verify)).status == 0

    with closing(sqlite3.connect(sidecar.data / "audit.db")) as store:
        store.executescript("DELETE FROM records; DELETE FROM checkpoints; DELETE FROM sqlite_sequence")

    assert (await sidecar.cli(*verify)).status == 1


async def test_search_prints_a_table_or_json_lines(agent, sidecar, shop):
    await agent.get(shop.url("/a"))
    await sidecar.client("other").get(shop.url("/b"))

    table = await sidecar.cli("audit", "search", "--agent", "other", "--since", "1h")
    lines = await sidecar.cli("audit", "search", "--json")

    assert [line.split()[2] for line in table.out.splitlines()] == ["AGENT", "other"]
    assert [json.loads(line)["decision"] for line in lines.out.splitlines()] == ["allow", "refuse"]


@pytest.mark.parametrize("lost", [".", "audit.db", "tasks.db", "keys/data.key"])
async def test_nothing_is_written_once_the_data_folder_is_gone(sidecar, shop, lost):
    agent = await sidecar.start(pay=rule(shop.url("/"), approval="none"))
    shutil.rmtree(sidecar.data) if lost == "." else (sidecar.data / lost).unlink()

    assert code_of(await agent.post(shop.url("/"))) == "store_unavailable"
    assert (await sidecar.operator.get("/readyz")).status_code == 503
    assert not shop.requests


async def test_a_held_write_that_expires_is_audited(sidecar, shop):
    agent = await sidecar.start(pay=rule(shop.url("/"), approval={"expires": "200ms"}))
    task_id = (await agent.post(shop.url("/"))).json()["task_id"]

    [record] = await eventually(lambda: sidecar.records(event="operator", task_id=task_id))

    assert (record["operator"], record["notes"]["action"], record["agent"]) == ("pillion", "expire", "bot")


@pytest.mark.parametrize("is_cut_off", [False, True], ids=["closed", "with its WAL"])
async def test_a_read_only_copy_can_be_verified_and_searched(sidecar, shop, is_cut_off):
    agent = await sidecar.spawn(read=rule(shop.url("/")))
    call_id = (await agent.get(shop.url("/"))).headers["pillion-call-id"]
    await (sidecar.kill() if is_cut_off else sidecar.stop())
    (sidecar.data / "audit.db-shm").unlink(missing_ok=True)
    script = 'mount --bind -o ro .pillion .pillion && "$0" -m pillion audit verify && "$0" -m pillion audit search --call-id "$1"'

    ran = await run(program("unshare"), "-rm", "sh", "-c", script, sys.executable, call_id, cwd=sidecar.folder)

    assert ran.status == 0 and shop.authority in ran.out, ran.err
