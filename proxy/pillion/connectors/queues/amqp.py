"""AMQP 0-9-1, as RabbitMQ speaks it."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import aio_pika
from aio_pika.abc import AbstractIncomingMessage
from aiormq.exceptions import ChannelAccessRefused, ChannelNotFoundEntity, DeliveryError, PublishError

from pillion.connectors.connector import Delivery, Invocation, ToolError, Unavailable
from pillion.connectors.kinds import ConnectorContext
from pillion.connectors.queues.broker import Broker
from pillion.connectors.subscriptions import MAX_WAITING, MAX_WAITING_BYTES, content_of
from pillion.connectors.url_options import url_options, with_files
from pillion.core.refusal import Code, Refusal
from pillion.policy.connectors import ServerConfig
from pillion.policy.operations import Subscribe
from pillion.policy.served import PublishCapability, SubscribeCapability

_RETURNS = "x-delivery-count"
_PREFETCH = 32
_OPTIONS = ("heartbeat", "timeout", "name", "auth")
_TLS_FILES = ("cafile", "certfile", "keyfile")

for _library in ("aio_pika", "aiormq"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)  # they quote messages and URLs


class Amqp(Broker):
    def __init__(self, config: ServerConfig, context: ConnectorContext) -> None:
        super().__init__(config, context)
        has_tls = self.url.lower().startswith("amqps")
        options = url_options(self.url, ("amqp", "amqps"), (*_OPTIONS, *(_TLS_FILES if has_tls else ())))
        self._trust = with_files(context.own_trust(), *map(options.get, _TLS_FILES)) if has_tls else None

    async def connect(self) -> Any:
        return await aio_pika.connect(self.url, ssl_context=self._trust)

    def is_open(self, connection: Any) -> bool:
        return not (connection.is_closed or connection.transport.connection.is_closed)

    async def ping(self, connection: Any) -> None:
        await (await _channel(connection)).close()

    async def publish(
        self, connection: Any, invocation: Invocation, subject: str, body: bytes, headers: dict[str, str]
    ) -> Any:
        rule = invocation.rule_as(PublishCapability).publish
        message_id = invocation.task_id or invocation.caller.call_id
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

    def subscribe(self, invocation: Invocation, after: str | None) -> AsyncGenerator[Delivery | None, None]:
        rule, within = invocation.rule_as(SubscribeCapability).subscribe, invocation.timeouts.connect
        return self._picked_out(rule, within) if rule.queue and rule.subject else self._consumed(rule, within)

    async def _picked_out(self, rule: Subscribe, within: float) -> AsyncGenerator[Delivery | None, None]:
        """Takes the subject's messages from a queue that also holds others', and leaves those in it.

        It has a connection of its own: closing that returns whatever is unacknowledged, whatever state it was in.
        """
        try:
            connection = await asyncio.wait_for(self.connect(), within)
        except Exception as error:
            raise Unavailable(f"connecting failed with {type(error).__name__}") from None
        try:
            queue = await (await _channel(connection)).get_queue(rule.queue)
            held: list[AbstractIncomingMessage] = []
            yield None
            while True:
                started = time.monotonic()
                while message := await queue.get(fail=False, timeout=None):
                    if rule.takes(message.routing_key or ""):
                        yield Delivery(content_of(message.body), subject=message.routing_key)
                        await message.ack()
                        started = time.monotonic()
                    elif len(held) < MAX_WAITING:
                        message.body = b""
                        held.append(message)
                    else:
                        raise Refusal(Code.OVERLOADED, f"More than {MAX_WAITING} messages for others are in the queue.")
                held = await _give_back(held, queue) if held else []
                await asyncio.sleep(max(rule.every, 4 * (time.monotonic() - started)))
        except (ChannelNotFoundEntity, ChannelAccessRefused):
            raise Unavailable("the queue does not exist, or is closed to Pillion") from None
        finally:
            with suppress(Exception):
                await asyncio.shield(connection.close())

    async def _consumed(self, rule: Subscribe, within: float) -> AsyncGenerator[Delivery | None, None]:
        channel = await _channel(await self.shared(within))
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
                if rule.takes(message.routing_key or ""):  # only a topic exchange goes by the binding
                    yield Delivery(content_of(message.body), subject=message.routing_key)
                await message.ack()
            raise ConnectionError
        except (ChannelNotFoundEntity, ChannelAccessRefused):
            raise Unavailable("the queue or exchange does not exist, or is closed to Pillion") from None
        finally:
            with suppress(Exception):
                await channel.close()


async def _give_back(held: list[AbstractIncomingMessage], queue: Any) -> list[AbstractIncomingMessage]:
    """Returns others' messages to their queue, as far as that is safe, and lists those that stay held.

    A quorum queue counts each return, and drops a message at its limit. So those go back only when the queue has
    another reader, and at most twice. It also counts each message that is held here as a consumer.
    """
    if not any(_RETURNS in each.headers for each in held):
        await held[-1].nack(multiple=True)
        return []
    if (await queue.declare()).consumer_count > len(held):
        for message in (each for each in held if each.headers.get(_RETURNS) in (0, 1)):
            await message.nack()
    return [each for each in held if not each.processed]


async def _channel(connection: Any) -> Any:
    try:
        return await connection.channel(publisher_confirms=True, on_return_raises=True)
    except Exception:
        raise Unavailable("its connection was lost") from None
