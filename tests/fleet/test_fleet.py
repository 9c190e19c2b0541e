import asyncio
import itertools
import shutil
import signal
from contextlib import closing, suppress

import aiohttp
import pytest
from redis.asyncio import Redis

from tests.support.fleet import NEW, OLD, SHARED
from tests.support.servers import own_server
from tests.support.sidecar import eventually, free_port, rule


async def test_three_sidecars_act_as_one(fleet, shop):
    write = {"method": "POST", "approval": "none", "timeout": {"read": "60s"}}
    rules = {name: rule(shop.url(f"/{name}"), **write) for name in ("once", "slow")}
    rules |= {
        "held": rule(shop.url("/held"), "POST"),
        "read": rule(shop.url("/read"), "GET", limit={"qps": 1, "burst": 60}),
    }
    one, two, three = pods = await fleet(3, rules, spawn=True)

    copies = await asyncio.gather(*(pods[n % 3].agent.post(shop.url("/once"), json={"n": 1}) for n in range(100)))
    assert {(each.status_code, each.text) for each in copies} == {(201, '{"count": 1}')} and len(shop.requests) == 1

    reads = await asyncio.gather(*(pods[n % 3].agent.get(shop.url("/read")) for n in range(150)))
    assert sum(each.is_success for each in reads) == 60

    held = await one.agent.post(shop.url("/held"), json={})
    await two.operator.post(f"/tasks/{held.json()['task_id']}/approve")
    assert (await three.agent.post(shop.url("/held"), json={})).status_code == 201 and len(shop.received("/held")) == 1

    shop.stalls("/slow"), shop.arrived.clear()
    cut_off = asyncio.create_task(one.agent.post(shop.url("/slow"), json={}))
    await shop.arrived.wait()
    await one.kill()
    assert (await two.agent.post(shop.url("/slow"), json={})).json()["code"] == "outcome_unknown"
    assert len(shop.received("/slow")) == 1 and cut_off.exception()

    await two.operator.post("/agents/bot/degrade", json={"to": "block"})

    async def is_blocked_elsewhere():
        return (await three.direct().get("/capabilities")).status_code == 403

    await eventually(is_blocked_elsewhere)
    found = (await two.operator.get("/audit", params={"capability": "once", "limit": 200})).json()["records"]
    assert len(found) == 100 and {each["instance"] for each in found} == {"pod0", "pod1", "pod2"}
    assert sum(bar["calls"] for bar in (await two.operator.get("/audit/chart?capability=once")).json()["bars"]) == 100
    assert (await two.cli("audit", "verify", "--shared")).status == 0
    fleet.sql("UPDATE pillion_records SET agent = 'other' WHERE instance = 'pod1' AND seq = 5")
    assert "record 5 was edited" in (await two.cli("audit", "verify", "--shared")).out


@pytest.mark.parametrize("stores", [("redis",), ("postgres", "key_file")])
async def test_a_budget_holds_across_sidecars(fleet, shop, stores):
    pay = rule(shop.url("/pay"), "POST", approval="none", budget={"argument": "amount", "max": 100, "per": "1h"})
    pods = await fleet(2, {"pay": pay}, {key: SHARED[key] for key in stores})
    shop.answers("/pay", status=400)
    await pods[0].agent.post(shop.url("/pay"), json={"amount": 100})
    shop.answers("/pay")

    answers = await asyncio.gather(
        *(pods[n % 2].agent.post(shop.url("/pay"), json={"amount": 30, "n": n}) for n in range(10))
    )

    assert sorted(each.status_code for each in answers) == [200] * 3 + [403] * 7


async def test_tokens_and_writes_are_known_through_a_rotation_of_the_key(fleet, shop):
    rules = {
        "read": rule(shop.url("/who"), "GET", mask={"response": ["phone"], "style": "token"}),
        "call": rule(shop.url("/call"), "POST", approval="none", unmask=["phone"]),
    }
    behind, ahead = await fleet(2, rules, keys=(OLD, f"{NEW},{OLD}"))
    shop.answers("/who", {"phone": "13800138000"})

    body = (await behind.agent.get(shop.url("/who"))).json()
    answers = [await pod.agent.post(shop.url("/call"), json=body) for pod in (behind, ahead)]

    assert answers[1].headers["pillion-replayed"] and shop.received("/call") == [{"phone": "13800138000"}]
    (behind.folder / "key").write_text(f"{NEW}\n{OLD}\n")

    async def gives_the_same_token():
        return (
            (await behind.agent.get(shop.url("/who"))).json()
            == (await ahead.agent.get(shop.url("/who"))).json()
            != body
        )

    await eventually(gives_the_same_token)


async def test_without_redis_limits_are_local_and_say_so(fleet, shop):
    [pod] = await fleet(1, {"read": rule(shop.url("/"), "GET", limit={"qps": 0.01, "burst": 2})})
    await pod.agent.get(shop.url("/"))

    await fleet.redis.stop()

    assert (await pod.agent.get(shop.url("/"))).is_success and pod.records()[-1]["notes"] == {"limits": "local"}
    assert "counted locally" in (await pod.agent.get(shop.url("/"))).text
    assert 'pillion_shared_up{store="redis"} 0' in (await pod.operator.get("/metrics")).text
    await fleet.redis.start()

    async def is_shared_again():
        return (await pod.agent.get(shop.url("/"))).is_success

    await eventually(is_shared_again)


async def test_without_postgres_writes_are_refused_reads_go_on_and_audit_catches_up(fleet, shop, monkeypatch):
    async with own_server("postgres") as postgres:
        monkeypatch.setenv("FLEET_POSTGRES", postgres.url)
        [pod] = await fleet(1, {"any": rule(shop.url("/"), approval="none")})
        await pod.agent.post(shop.url("/"), json=1)

        await postgres.stop()

        assert (await pod.agent.post(shop.url("/"), json=2)).json()["code"] == "store_unavailable"
        assert (await pod.agent.get(shop.url("/"))).is_success and len(shop.requests) == 2
        await postgres.start()

        async def has_caught_up():
            return len((await pod.operator.get("/audit")).json().get("records", ())) == 3

        await eventually(has_caught_up)
        assert (await pod.agent.post(shop.url("/"), json=2)).status_code == 201
        await pod.stop()


async def test_a_flood_and_a_stall_do_not_earn_an_agent_local_limits(fleet, shop):
    pods = await fleet(2, {"read": rule(shop.url("/"), "GET", limit={"qps": 0.1, "burst": 20})}, spawn=True)

    async def status(pod):
        async with session.get(shop.url("/"), proxy=pod.proxy_url()) as answer:
            return answer.status

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        flood = asyncio.gather(*(status(pods[n % 2]) for n in range(800)))
        await shop.arrived.wait()
        for number in signal.SIGSTOP, signal.SIGCONT:  # as a CPU quota does
            [pod.process.send_signal(number) for pod in pods]
            await asyncio.sleep(0.7)

        assert (await flood).count(200) == 20 and not any("redis is down" in pod.log for pod in pods)


async def test_writes_that_queue_for_a_slow_database_all_keep_their_outcomes(fleet, shop):
    narrow = SHARED | {"postgres": SHARED["postgres"] | {"max_connections": 1}}
    [pod] = await fleet(1, {"write": rule(shop.url("/"), "POST", approval="none")}, narrow, spawn=True)
    await pod.agent.post(shop.url("/"), json="first")
    fleet.sql(
        "CREATE FUNCTION slow() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(0.1); RETURN NEW; END' LANGUAGE plpgsql"
    )
    fleet.sql("CREATE TRIGGER slow BEFORE INSERT ON pillion_tasks FOR EACH ROW EXECUTE FUNCTION slow()")

    answers = await asyncio.gather(*(pod.agent.post(shop.url("/"), json=n) for n in range(40)))

    assert {each.status_code for each in answers} == {201}
    assert fleet.sql("SELECT DISTINCT state FROM pillion_tasks") == [("succeeded",)]


async def test_a_name_that_postgres_cannot_hold_does_not_stop_audit(fleet, shop):
    [pod] = await fleet(1, {"read": rule(shop.url("/*"), "GET")})

    await pod.operator.post("/agents/a%00/degrade", json={"to": "block"})

    await read_and_shipped(pod, shop, "/later")


@pytest.mark.parametrize(("store", "url"), [("redis", "redis://127.0.0.1:1?poo=1"), ("postgres", "jdbc:postgresql:a")])
async def test_a_stores_url_that_can_never_work_stops_the_start(sidecar, store, url):
    sidecar.configure(shared={store: {"url_env": "STORE"}, "key_env": "KEY"})

    ran = await asyncio.wait_for(sidecar.cli("run", env={"STORE": url, "KEY": OLD}), 30)

    assert ran.status == 1 and ran.err.startswith(f"Error: shared.{store}")


async def read_and_shipped(pod, shop, path):
    await pod.agent.get(shop.url(path))

    async def is_shipped():
        return path in (await pod.operator.get("/audit")).text

    await eventually(is_shipped)


async def test_audit_is_whole_after_either_side_goes_back_to_a_backup(fleet, shop, tmp_path):
    [pod] = await fleet(1, {"read": rule(shop.url("/*"), "GET")})
    await read_and_shipped(pod, shop, "/first")
    await pod.stop()
    backup = shutil.copytree(pod.data, tmp_path / "backup")
    await pod.start()
    await read_and_shipped(pod, shop, "/second")
    await eventually(lambda: fleet.sql("SELECT 1 FROM pillion_checkpoints WHERE seq = 2"))

    fleet.sql("DELETE FROM pillion_records; DELETE FROM pillion_checkpoints; DELETE FROM pillion_chains")
    await read_and_shipped(pod, shop, "/third")
    await pod.stop()
    shutil.rmtree(pod.data), shutil.copytree(backup, pod.data)
    for path in "/fourth", "/fifth":
        await pod.start()
        await read_and_shipped(pod, shop, path)
        await pod.stop()

    verified = await pod.cli("audit", "verify", "--shared")
    assert verified.status == 0 and verified.out.count("3 records are whole") == 2


async def test_only_what_retention_removed_before_it_was_shipped_excuses_a_gap(fleet, shop):
    [pod] = await fleet(1, {"read": rule(shop.url("/*"), "GET")}, shared={})
    for shared in {}, SHARED:
        await pod.stop()
        pod.configure(shared=shared, audit={"retention": {"max_age": "2s"}})
        await pod.start()
        await pod.agent.get(shop.url("/"))
        await eventually(lambda: not pod.records(), 15)
    await pod.stop()

    verified = await pod.cli("audit", "verify", "--shared")
    assert (
        verified.status == 0 and "never shipped record 1: 1 record" in verified.out and " 0 records" not in verified.out
    )
    fleet.sql("DELETE FROM pillion_records")
    assert "record 2 is missing" in (await pod.cli("audit", "verify", "--shared")).out


async def test_a_budget_recovers_when_redis_fails_over_behind_one_address(fleet, shop, monkeypatch):
    async def relay(reader, writer):
        async def copy(source, sink):
            with suppress(ConnectionError), closing(sink):
                while data := await source.read(65536):
                    sink.write(data)

        onward = await asyncio.open_connection("127.0.0.1", primary.port)
        await asyncio.gather(copy(reader, onward[1]), copy(onward[0], writer))

    primary, amounts = fleet.redis, itertools.count()
    with closing(await asyncio.start_server(relay, "127.0.0.1", port := free_port())):
        monkeypatch.setenv("FLEET_REDIS", f"redis://127.0.0.1:{port}")
        budget = {"argument": "n", "max": 10**9, "per": "1h"}
        [pod] = await fleet(1, {"pay": rule(shop.url("/"), "POST", approval="none", budget=budget, loop="none")})

        async def pays():
            return (await pod.agent.post(shop.url("/"), json={"n": next(amounts)})).is_success

        async with own_server("redis") as primary_after, Redis(port=primary.port) as demoted:
            assert await pays()
            await demoted.replicaof("127.0.0.1", (primary := primary_after).port)

            await eventually(pays)
            await pod.stop()
