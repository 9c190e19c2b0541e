"""AMQP 0-9-1, as RabbitMQ speaks it."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import aio_pika
from aio_pika.abc import AbstractIncomingMessage
from aiormq.exceptions import ChannelAccessRefused, ChannelNotFoundEntity, DeliveryError, PublishError

from pillion.connectors.connector import Delivery, Invocation, ToolError, Unavailable
from pillion.connectors.queues.broker import Broker
from pillion.connectors.subscriptions import MAX_WAITING, MAX_WAITING_BYTES, content_of

_PREFETCH = 32

for _library in ("aio_pika", "aiormq"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)  # they quote messages and URLs


class Amqp(Broker):
    async def connect(self) -> Any:
        trust = self.surroundings.own_trust() if self.url.startswith("amqps") else None
        return await aio_pika.connect(self.url, ssl_context=trust)

    def is_open(self, connection: Any) -> bool:
        return not (connection.is_closed or connection.transport.connection.is_closed)

    async def ping(self, connection: Any) -> None:
        await (await _channel(connection)).close()

    async def publish(
        self, connection: Any, invocation: Invocation, subject: str, body: bytes, headers: dict[str, str]
    ) -> Any:
        rule = invocation.rule.publish
        assert rule
        message_id = invocation.call.trail.task_id or invocation.caller.call_id
        message = aio_pika.Message(
            body, content_type=headers.pop("Content-Type"), headers={**headers}, message_id=message_id, delivery_mode=2
        )
        channel = await _channel(connection)  # its own, so that an error closes no other call's
        try:
            exchange = (
                await channel.get_exchange(rule.exchange, ensure=False) if rule.exchange else channel.default_exchange
            )
            await exchange.publish(message, subject, mandatory=True)
        except DeliveryError as error:
            if rule.exchange and not isinstance(error, PublishError):  # one queue's nack: others may have taken it
                raise
            raise ToolError("No queue took the message, so it was not published.") from None
        except (ChannelNotFoundEntity, ChannelAccessRefused):
            raise ToolError("The exchange does not exist or is closed to Pillion, so nothing was published.") from None
        finally:
            with suppress(Exception):
                await channel.close()
        return {"message_id": message_id}

    async def subscribe(self, invocation: Invocation, after: str | None) -> AsyncGenerator[Delivery | None, None]:
        rule = invocation.rule.subscribe
        assert rule
        channel = await _channel(await self.shared(invocation.rule.timeout.connect))
        arrived: asyncio.Queue[AbstractIncomingMessage | None] = asyncio.Queue()  # the prefetch bounds it
        try:
            channel.close_callbacks.add(lambda *_: arrived.put_nowait(None))
            underlay = await channel.get_underlay_channel()
            underlay.on_consumer_cancel_callbacks.add(lambda _: arrived.put_nowait(None))  # the queue is gone
            await channel.set_qos(prefetch_count=_PREFETCH)
            if rule.queue:
                queue = await channel.get_queue(rule.queue)
            else:
                bounds = {"x-max-length": MAX_WAITING, "x-max-length-bytes": MAX_WAITING_BYTES}
                queue = await channel.declare_queue(exclusive=True, auto_delete=True, arguments=bounds)
                await queue.bind(rule.exchange, (rule.subject or "#").replace(">", "#"))
            await queue.consume(arrived.put)
            yield None
            while message := await arrived.get():
                yield Delivery(content_of(message.body), subject=message.routing_key)
                await message.ack()
            raise ConnectionError
        except (ChannelNotFoundEntity, ChannelAccessRefused):
            raise Unavailable("the queue or exchange does not exist, or is closed to Pillion") from None
        finally:
            with suppress(Exception):
                await channel.close()


async def _channel(connection: Any) -> Any:
    try:
        return await connection.channel(publisher_confirms=True, on_return_raises=True)
    except Exception:
        raise Unavailable("its connection was lost") from None
