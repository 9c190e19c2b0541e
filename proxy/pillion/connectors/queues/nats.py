"""NATS, with or without JetStream."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any

import nats
from nats.errors import MaxPayloadError
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError

from pillion.connectors.connector import Delivery, Invocation, ToolError, Unavailable
from pillion.connectors.kinds import ConnectorContext
from pillion.connectors.queues.broker import Broker
from pillion.connectors.subscriptions import Inbox, content_of
from pillion.connectors.url_options import url_options
from pillion.core.refusal import Code, Refusal
from pillion.policy.connectors import ServerConfig
from pillion.policy.served import PublishCapability, SubscribeCapability

logging.getLogger("nats").setLevel(logging.CRITICAL)


_FORBIDDEN = "its permissions do not let Pillion subscribe to this subject"
# JetStream's codes for a stream, an account or a server that is full, and for a message or a stream that does not fit.
# After another error, such as a lost leader, the message may be stored.
_NOT_STORED = (10002, 10023, 10028, 10047, 10054, 10077, 10097, 10109)


class Nats(Broker):
    def __init__(self, config: ServerConfig, context: ConnectorContext) -> None:
        super().__init__(config, context)
        url_options(self.url if "://" in self.url else f"nats://{self.url}", ("nats", "tls", "ws", "wss"), ())

    async def connect(self, on_failure: Callable[[Exception], None] = lambda _: None) -> Any:
        async def closed() -> None:
            on_failure(ConnectionError())

        async def told(error: Exception) -> None:
            if _is_forbidden(error):  # the server leaves the connection open, and silent
                on_failure(Unavailable(_FORBIDDEN))

        trust = self.context.own_trust() if self.url.lower().startswith(("tls:", "wss:")) else None
        return await nats.connect(
            self.url,
            name="pillion",
            tls=trust,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            closed_cb=closed,
            error_cb=told,
        )

    def is_open(self, connection: Any) -> bool:
        return bool(connection.is_connected)

    async def ping(self, connection: Any) -> None:
        await connection.flush(3600)

    async def publish(
        self, connection: Any, invocation: Invocation, subject: str, body: bytes, headers: dict[str, str]
    ) -> Any:
        rule = invocation.rule_as(PublishCapability).publish
        try:
            if not rule.jetstream:
                before = connection.last_error
                await connection.publish(subject, body, headers=headers)
                await _confirm(connection, invocation.timeout)
                if (error := connection.last_error) is not before and f'"{subject.lower()}"' in str(error).lower():
                    raise ToolError("The server does not let Pillion publish there, so nothing was published.")
                return {}
            headers["Nats-Msg-Id"] = invocation.task_id or invocation.caller.call_id
            stored = await connection.jetstream().publish(subject, body, invocation.timeout, headers=headers)
        except MaxPayloadError:
            raise ToolError("The message is larger than the server takes, so it was not published.") from None
        except NoStreamResponseError:
            raise ToolError("No stream takes this subject, so the message was not stored.") from None
        except APIError as error:
            if error.err_code not in _NOT_STORED:
                raise
            raise ToolError(f"The stream refused the message, so it was not stored: {error.description}.") from None
        return {"stream": stored.stream, "sequence": stored.seq}

    async def subscribe(self, invocation: Invocation, after: str | None) -> AsyncGenerator[Delivery | None, None]:
        rule = invocation.rule_as(SubscribeCapability).subscribe
        assert rule and rule.subject
        if after and rule.jetstream and not after.isdecimal():
            raise Refusal(Code.BAD_ARGUMENTS, "Resume with the id of an event that this subscription gave.")
        inbox, subject = Inbox(), rule.subject.replace("#", ">")

        async def take(message: Any) -> None:
            inbox.put(message.data, message.subject)

        try:
            connection = await self.connect(inbox.fail)
        except Exception as error:
            raise Unavailable(f"connecting failed with {type(error).__name__}") from None
        try:
            if rule.jetstream:
                async with aclosing(_stored(connection, subject, after)) as stored:
                    async for delivery in stored:
                        yield delivery
            await connection.subscribe(subject, cb=take)
            await _confirm(connection, invocation.timeout)
            if _is_forbidden(connection.last_error):
                raise Unavailable(_FORBIDDEN)
            yield None
            while True:
                yield await inbox.take()
        finally:
            with suppress(Exception):
                await connection.close()


def _is_forbidden(error: Exception | None) -> bool:
    return "permissions violation" in str(error).lower()


async def _confirm(connection: Any, within: float) -> None:
    """Waits until the server has taken a published message.

    The driver writes a PING ahead of the commands that it still holds, so only a second one vouches for them.
    """
    await connection.flush(within)
    await connection.flush(within)


async def _stored(connection: Any, subject: str, after: str | None) -> AsyncGenerator[Delivery | None, None]:
    """Yields messages from a JetStream consumer.

    They are pulled, so a slow reader leaves its messages on the server.
    """
    start = (
        {"deliver_policy": DeliverPolicy.BY_START_SEQUENCE, "opt_start_seq": int(after) + 1}
        if after
        else {"deliver_policy": DeliverPolicy.NEW}
    )
    config = ConsumerConfig(ack_policy=AckPolicy.EXPLICIT, ack_wait=3600, inactive_threshold=300).evolve(**start)
    try:
        consumer = await connection.jetstream().pull_subscribe(subject, config=config)
    except NotFoundError:
        raise Unavailable("no stream holds this subject") from None
    info = await consumer.consumer_info()
    try:
        yield None
        while connection.is_connected:
            try:
                [message] = await consumer.fetch(1, timeout=2)
            except TimeoutError:
                await consumer.consumer_info()  # raises if the server has dropped it, which looks like silence
                continue
            yield Delivery(content_of(message.data), str(message.metadata.sequence.stream), message.subject)
            await message.ack()
    finally:
        with suppress(Exception):
            await asyncio.wait_for(connection.jetstream().delete_consumer(info.stream_name, info.name), 1)
    raise ConnectionError
