"""What brokers do alike. No driver reconnects or buffers by itself, since it would then send what was called unsent."""

import asyncio
from abc import abstractmethod
from contextlib import suppress
from typing import Any

from pillion.connectors.connector import EventSource, Invocation, Unavailable
from pillion.connectors.kinds import ConnectorContext
from pillion.policy.connectors import ServerConfig
from pillion.policy.served import PublishCapability
from pillion.wire import exact_json


class Broker(EventSource):
    grace = 2
    describes_itself = False

    def __init__(self, config: ServerConfig, context: ConnectorContext) -> None:
        self.url = context.secret(config, "url")
        self.context = context
        self._shared: Any = None
        self._ping: asyncio.Future[Any] | None = None
        self._connecting = asyncio.Lock()

    @abstractmethod
    async def connect(self) -> Any: ...

    @abstractmethod
    def is_open(self, connection: Any) -> bool: ...

    @abstractmethod
    async def ping(self, connection: Any) -> None: ...

    @abstractmethod
    async def publish(
        self, connection: Any, invocation: Invocation, subject: str, body: bytes, headers: dict[str, str]
    ) -> Any: ...

    async def invoke(self, invocation: Invocation) -> Any:
        rule = invocation.rule_as(PublishCapability).publish
        subject, message = invocation.arguments.get("subject", rule.only_subject), invocation.arguments["message"]
        media, text = (
            ("text/plain", message) if isinstance(message, str) else ("application/json", exact_json.dumps(message))
        )
        headers = {
            "Content-Type": media,
            "Pillion-Agent": invocation.caller.agent,
            "Pillion-Call-Id": invocation.caller.call_id,
        }
        connection = await self.shared(invocation.timeouts.connect)
        async with asyncio.timeout(invocation.timeout):
            more = await self.publish(connection, invocation, subject, text.encode(errors="replace"), headers)
        return {"published": True, "subject": subject, **more}

    async def shared(self, within: float) -> Any:
        try:
            async with asyncio.timeout(within), self._connecting:
                if not (self._shared and self.is_open(self._shared)):
                    await self.close()
                    self._shared = await self.connect()
                return self._shared
        except Exception as error:
            raise Unavailable(f"connecting failed with {type(error).__name__}") from None

    async def health(self) -> None:
        connection = await self.shared(3)
        if not self._ping or self._ping.done():  # never cancelled: a late answer would confuse the driver
            self._ping = asyncio.gather(self.ping(connection), return_exceptions=True)
        if error := (await asyncio.wait_for(asyncio.shield(self._ping), 3))[0]:
            raise error

    async def close(self) -> None:
        connection, self._shared = self._shared, None
        if ping := self._ping:
            self._ping = None
            ping.cancel()
        with suppress(Exception):
            await connection.close()
