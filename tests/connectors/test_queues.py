import asyncio
import json
import os

import aio_pika
import nats
import pytest
from websockets.asyncio.client import connect

from pillion.connectors.connector import Delivery
from pillion.connectors.subscriptions import MAX_WAITING, Inbox
from pillion.core.refusal import Refusal
from tests.support.needs import service_url
from tests.support.servers import own_server
from tests.support.sidecar import TOKENS, eventually, served


@pytest.fixture
def topic():
    return f"t{os.urandom(6).hex()}"


def broker(sidecar, kind):
    url = service_url(variable := f"{kind.upper()}_URL")
    sidecar.configure(connectors={"bus": {"type": kind, "url_env": variable}})
    return url


@pytest.mark.parametrize("kind", ["amqp", "nats"])
async def test_a_message_goes_once_to_an_allowed_subject_and_arrives_masked(sidecar, topic, kind):
    broker(sidecar, kind)
    exchange = {"exchange": "amq.topic"} if kind == "amqp" else {}
    await sidecar.start(
        tell=served("bus", publish={"subjects": [f"{topic}.*"], **exchange}, approval="none"),
        hear=served("bus", subscribe={"subject": f"{topic}.>", **exchange}, mask={"response": ["phone"]}),
    )
    headers = {"authorization": f"Bearer {TOKENS['bot']}"}

    async with (
        sidecar.subscribed("hear") as event,
        connect(f"ws://127.0.0.1:{sidecar.port}/subscribe/hear", additional_headers=headers) as socket,
    ):
        for message in {"call": "13800138000"}, {"call": "13800138000"}, "last":
            assert (await sidecar.invoke("tell", subject=f"{topic}.a", message=message)).json()["result"]["published"]
        for subject in "other.a", f"{topic}.a.b", f"{topic}.*", f"{topic}.a b":
            assert (await sidecar.invoke("tell", subject=subject, message="x")).json()["code"] == "not_allowed"

        assert (
            await event()
            == json.loads(await socket.recv())
            == {"data": {"call": "138****8000"}, "subject": f"{topic}.a"}
        )
        assert (await event())["data"] == "last"

    await eventually(lambda: [each["notes"]["messages"] for each in sidecar.records(capability="hear")] == [2, 2])
    assert (await sidecar.direct("other").get("/subscribe/hear")).json()["code"] == "not_allowed"


async def test_a_queue_keeps_what_its_subscriber_has_not_had(sidecar, topic):
    async with await aio_pika.connect(broker(sidecar, "amqp")) as connection:
        await (await connection.channel()).declare_queue(topic, arguments={"x-expires": 60_000})
    await sidecar.start(
        tell=served("bus", publish={"subjects": [topic, "nowhere"]}, approval="none"),
        hear=served("bus", subscribe={"queue": topic}),
    )

    assert (await sidecar.invoke("tell", subject=topic, message="early")).is_success
    assert (await sidecar.invoke("tell", subject="nowhere", message="lost")).status_code == 422
    async with sidecar.subscribed("hear") as event:
        assert (await event())["data"] == "early"


async def test_a_stream_confirms_and_can_be_resumed(sidecar, topic):
    async with await nats.connect(broker(sidecar, "nats")) as connection:
        await connection.jetstream().add_stream(name=topic, subjects=[topic], storage="memory")
        await sidecar.start(
            tell=served("bus", publish={"subjects": topic, "jetstream": True}, approval="none"),
            hear=served("bus", subscribe={"subject": topic, "jetstream": True}),
        )

        assert [(await sidecar.invoke("tell", message=text)).json()["result"]["sequence"] for text in "ab"] == [1, 2]
        async with sidecar.subscribed("hear", {"last-event-id": "1"}) as event:
            assert await event() == {"data": "b", "id": "2", "subject": topic}
        await connection.jetstream().delete_stream(topic)


async def test_a_slow_reader_is_cut_off_and_told_so():
    inbox = Inbox()
    for _ in range(2 * MAX_WAITING):
        inbox.put(b"1", "s")

    assert await asyncio.gather(*(inbox.take() for _ in range(MAX_WAITING))) == [Delivery("1", None, "s")] * MAX_WAITING
    with pytest.raises(Refusal, match="some were lost"):
        await inbox.take()


async def test_no_message_ends_a_stream_s_subscription_and_its_consumer_goes_with_it(sidecar, topic):
    connection = await nats.connect(broker(sidecar, "nats"))
    await (streams := connection.jetstream()).add_stream(name=topic, subjects=[topic])
    await sidecar.start(
        hear=served("bus", subscribe={"subject": topic, "jetstream": True}, mask={"response": ["phone"]})
    )

    async def has_no_consumer():
        return not await streams.consumers_info(topic)

    try:
        async with sidecar.subscribed("hear") as event:
            for body in b"[" * 200 + b'"13800138000"' + b"]" * 200, b"":
                await streams.publish(topic, body)
            assert "138****8000" in (await event())["data"]
            assert (await event())["data"] is None
        await eventually(has_no_consumer)
        async with sidecar.subscribed("hear") as event:
            await streams.delete_consumer(topic, (await streams.consumers_info(topic))[0].name)
            assert (await event())["error"]["code"] == "upstream_failed"
    finally:
        await streams.delete_stream(topic)
        await connection.close()


async def test_a_message_that_only_some_queues_took_is_not_published_again(sidecar, topic):
    async with await aio_pika.connect(broker(sidecar, "amqp")) as connection:
        channel = await connection.channel()
        full = await channel.declare_queue(
            exclusive=True, arguments={"x-max-length": 0, "x-overflow": "reject-publish"}
        )
        roomy = await channel.declare_queue(topic, exclusive=True)
        await full.bind("amq.topic", topic), await roomy.bind("amq.topic", topic)
        await sidecar.start(tell=served("bus", publish={"subjects": topic, "exchange": "amq.topic"}, approval="none"))

        codes = [(await sidecar.invoke("tell", message="x")).json().get("code") for _ in range(2)]

        assert codes == ["upstream_failed", "outcome_unknown"]
        assert (await roomy.declare()).message_count == 1


async def test_a_subscription_ends_when_its_queue_is_deleted(sidecar, topic):
    async with await aio_pika.connect(broker(sidecar, "amqp")) as connection:
        queue = await (await connection.channel()).declare_queue(topic, arguments={"x-expires": 60_000})
        await sidecar.start(hear=served("bus", subscribe={"queue": topic}))

        async with sidecar.subscribed("hear") as event:
            await queue.delete(if_unused=False)
            assert (await event())["error"]["code"] == "upstream_failed"


async def test_a_message_is_not_called_published_before_the_server_has_answered_after_it(sidecar, monkeypatch):
    async def freezes_at_a_message(reader, writer):
        writer.write(b'INFO {"headers": true, "max_payload": 65536}\r\n')
        while (line := await reader.readline()) and not line.startswith(b"HPUB"):
            writer.write(b"PONG\r\n" * line.startswith(b"PING"))
        await reader.read()
        writer.close()

    async with await asyncio.start_server(freezes_at_a_message, "127.0.0.1", 0) as server:
        monkeypatch.setenv("SERVER_URL", f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        sidecar.configure(connectors={"bus": {"type": "nats", "url_env": "SERVER_URL"}})
        await sidecar.start(tell=served("bus", publish={"subjects": "a"}, approval="none", timeout={"read": "300ms"}))

        assert (await sidecar.invoke("tell", message="x")).json().get("code") == "upstream_timeout"
        await sidecar.stop()


async def test_a_fanout_exchange_delivers_only_the_rules_subject(sidecar, topic):
    async with await aio_pika.connect(broker(sidecar, "amqp")) as connection:
        exchange = await (await connection.channel()).declare_exchange(topic, "fanout", auto_delete=True)
        await sidecar.start(hear=served("bus", subscribe={"exchange": topic, "subject": "orders.east.>"}))

        async with sidecar.subscribed("hear") as event:
            for subject in "payroll.west.2", "orders.east.1":
                await exchange.publish(aio_pika.Message(b"{}"), subject)
            assert (await event())["subject"] == "orders.east.1"


@pytest.mark.parametrize("kind", [{}, {"x-queue-type": "quorum", "x-delivery-limit": 3}], ids=["classic", "quorum"])
async def test_a_shared_queue_keeps_the_messages_of_others(sidecar, topic, kind):
    url = broker(sidecar, "amqp")
    await sidecar.start(hear=served("bus", subscribe={"queue": topic, "subject": "orders.>", "every": "20ms"}))
    async with await aio_pika.connect(url) as connection:
        channel = await connection.channel()
        queue = await channel.declare_queue(topic, durable=True, arguments={"x-expires": 60_000, **kind})
        await queue.bind(exchange := await channel.declare_exchange(topic, "fanout", auto_delete=True))
        for _ in range(100):
            await exchange.publish(aio_pika.Message(b"0"), "payroll.west")

        async with sidecar.subscribed("hear") as event:
            for number in range(6):
                await exchange.publish(aio_pika.Message(b"{}"), f"orders.{number}")
                assert (await event())["subject"] == f"orders.{number}"
                await asyncio.sleep(0.15)  # nothing tells of the end of a poll, after which messages could be returned
        left = []

        async def are_all_back():
            while message := await queue.get(no_ack=True, fail=False):
                left.append(message.routing_key)
            return left.count("payroll.west") == 100

        await eventually(are_all_back)


async def test_a_reader_that_comes_late_gets_its_messages_from_a_quorum_queue(sidecar, topic):
    url = broker(sidecar, "amqp")
    await sidecar.start(hear=served("bus", subscribe={"queue": topic, "subject": "orders.>", "every": "20ms"}))
    async with await aio_pika.connect(url) as connection, asyncio.timeout(20):
        channel, arrived = await connection.channel(), asyncio.Queue()
        queue = await channel.declare_queue(
            topic, durable=True, arguments={"x-expires": 60_000, "x-queue-type": "quorum"}
        )
        await queue.bind(exchange := await channel.declare_exchange(topic, "fanout", auto_delete=True))
        for subject in "payroll.west", "orders.1":
            await exchange.publish(aio_pika.Message(b"{}"), subject)

        async with sidecar.subscribed("hear") as event:
            await event()
            await queue.consume(arrived.put)
            assert (await arrived.get()).routing_key == "payroll.west"


async def test_a_full_stream_declines_a_message_which_can_be_published_later(sidecar, topic):
    async with await nats.connect(broker(sidecar, "nats")) as connection:
        await (streams := connection.jetstream()).add_stream(name=topic, subjects=[topic], max_msgs=1, discard="new")
        await sidecar.start(tell=served("bus", publish={"subjects": topic, "jetstream": True}, approval="none"))

        statuses = [(await sidecar.invoke("tell", message=each)).status_code for each in ("a", "b", None)]
        await streams.purge_stream(topic)

        assert [*statuses, (await sidecar.invoke("tell", message="b")).status_code] == [200, 422, 403, 200]
        await streams.delete_stream(topic)


async def test_a_subscription_that_nats_forbids_is_refused(sidecar, monkeypatch):
    async with own_server("nats") as server:
        monkeypatch.setenv("BUS_URL", server.url)
        sidecar.configure(connectors={"bus": {"type": "nats", "url_env": "BUS_URL"}})
        await sidecar.start(hear=served("bus", subscribe={"subject": "forbidden"}))

        assert "permissions do not let Pillion" in (await sidecar.direct().get("/subscribe/hear")).text
