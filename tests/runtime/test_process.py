import asyncio
import json

from tests.support.sidecar import eventually, rule


async def test_sigterm_drains_and_the_log_is_json(sidecar, shop):
    sidecar.configure(drain="20s")
    agent = await sidecar.spawn(read=rule(shop.url("/")))
    shop.stalls("/")
    call = asyncio.ensure_future(agent.get(shop.url("/")))
    await shop.arrived.wait()

    sidecar.process.terminate()
    await eventually(lambda: "draining" in sidecar.log)
    assert (await sidecar.operator.get("/readyz")).status_code == 503
    shop.released.set()

    assert (await call).status_code == 201
    assert await sidecar.process.wait() == 0
    assert [json.loads(line)["level"] for line in sidecar.log.splitlines()] == ["info"] * 4


async def test_a_stream_that_outlasts_the_drain_is_cut_and_audited(sidecar, shop):
    agent = await sidecar.spawn(read=rule(shop.url("/")))
    shop.streams("/", [b"data: 1\n\n", asyncio.Event()])

    async with agent.stream("GET", shop.url("/")):
        sidecar.process.terminate()
        assert await sidecar.process.wait() == 0

    assert len(sidecar.records()) == 1


async def test_a_start_that_cannot_work_says_why(agent, sidecar):
    assert "another sidecar is using" in (await sidecar.cli("run")).err
    sidecar.configure(data="second")
    assert "Address already in use" in (await sidecar.cli("run")).err

    unset = await sidecar.cli("run", env={"BOT_TOKEN": ""})
    assert (unset.status, unset.err) == (1, "rules/people.yaml:4: bot: the variable BOT_TOKEN is not set\n")
