import asyncio
from itertools import count

import aio_pika
import pytest

from tests.support.servers import own_server
from tests.support.sidecar import eventually, rule, served

CLEAR = {"upstream_failed", "upstream_timeout", "circuit_open"}


@pytest.mark.timeout(240)
@pytest.mark.parametrize("kind", ["amqp", "postgres", "mysql", "nats"])
async def test_calls_fail_clearly_while_a_server_is_down_and_recover_by_themselves(sidecar, shop, monkeypatch, kind):
    async with own_server(kind) as server:
        if kind == "amqp":
            async with await aio_pika.connect(server.url) as connection:
                await (await connection.channel()).declare_queue("q", durable=True)
        monkeypatch.setenv("SERVER_URL", server.url)
        sidecar.configure(connectors={"it": {"type": kind, "url_env": "SERVER_URL"}}, breaker={"pause": "200ms"})
        query = {"query": "SELECT :message AS m", "params": {"message": {"type": "string"}}}
        use = {"publish": {"subjects": "q"}, "approval": "none"} if kind in ("amqp", "nats") else query
        agent = await sidecar.start(use=served("it", **use), shop=rule(shop.url("/**"), "GET"))
        outcomes = []

        async def traffic():
            for n in count():
                outcomes.append((await sidecar.invoke("use", message=str(n))).json().get("code", "ok"))
                await asyncio.sleep(0.05)

        calling = asyncio.create_task(traffic())
        await eventually(lambda: outcomes[-2:] == ["ok"] * 2, 30)
        await server.stop()
        await eventually(lambda: "ok" not in outcomes[-2:])

        async def is_down():
            return (await sidecar.connector("it"))["health"] == "down"

        await eventually(is_down)
        assert (await agent.get(shop.url("/"))).is_success
        await server.start()
        await eventually(lambda: outcomes[-2:] == ["ok"] * 2, 30)
        calling.cancel()

        assert set(outcomes) - {"ok"} <= CLEAR
        assert (await sidecar.connector("it"))["health"] == "up"
        await sidecar.stop()
