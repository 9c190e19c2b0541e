import asyncio
from itertools import count
from urllib.parse import urlsplit

import aio_pika
import pytest

from tests.support.needs import service_url
from tests.support.servers import own_server
from tests.support.sidecar import eventually, free_port, rule, served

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


@pytest.mark.parametrize("kind", ["amqp", "postgres", "mysql", "nats"])
async def test_a_server_that_hangs_is_down_until_it_answers_again(sidecar, monkeypatch, kind):
    url, flowing = urlsplit(service_url(f"{kind.upper()}_URL")), asyncio.Event()

    async def copy(reader, writer):
        try:
            while data := await reader.read(65536):
                await flowing.wait()
                writer.write(data)
        finally:
            writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(url.hostname, url.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    async def becomes(health):
        while (await sidecar.connector("it"))["health"] != health:
            await asyncio.sleep(0.1)

    server = await asyncio.start_server(relay, "127.0.0.1", port := free_port())
    monkeypatch.setenv("SERVER_URL", url.geturl().replace(f"{url.hostname}:{url.port}", f"127.0.0.1:{port}"))
    sidecar.configure(connectors={"it": {"type": kind, "url_env": "SERVER_URL"}})
    await sidecar.start()

    for change, health in (flowing.set, "up"), (flowing.clear, "down"), (flowing.set, "up"):
        change()
        await asyncio.wait_for(becomes(health), 20)
    await sidecar.stop()
    server.close()
