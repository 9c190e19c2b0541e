"""Runs a connector behind its own pool and circuit breaker, so that its failure affects only its own calls."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from pillion.connectors.breaker import UNHEALTHY_STATUSES, Circuit
from pillion.connectors.connector import Connector, EventSource, Invocation, Offer, ToolError, Unavailable
from pillion.connectors.failures import Failures, Misconfigured
from pillion.connectors.results import as_result
from pillion.connectors.subscriptions import as_events
from pillion.core.operation import Effect
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.policy.connectors import ConnectorConfig
from pillion.policy.secrets import Secrets
from pillion.protocols.http.response import HttpResponse
from pillion.protocols.served import Subscription
from pillion.wire.headers import Headers
from pillion.wire.stream import Chunks, Stream

DECLINED = 422
_OFFERS_KEPT = 5
_CHECK_WITHIN = 5

logger = logging.getLogger(__name__)


class ConnectorSlot:
    confinement: object = None  # that its process was started under

    def __init__(self, name: str, config: ConnectorConfig, secrets: Secrets, connector: Connector) -> None:
        self.name, self.config, self.secrets, self.connector = name, config, secrets, connector
        self.circuit = Circuit()
        self.health, self.problem, self.since = "unknown", "", time.time()
        self.in_use = self.subscribers = 0
        self.offers: Mapping[str, Offer] = {}
        self._offers_until = 0.0
        self._checking: asyncio.Task[None] | None = None
        self._places = asyncio.Semaphore(2**30 if connector.bounds_itself else config.pool.max_size)
        self._idle, self._retired = asyncio.Event(), asyncio.Event()

    def invoke(self, invocation: Invocation) -> Awaitable[Result]:
        if isinstance(invocation.operation, Subscription):
            return self._subscribe(invocation, invocation.operation.after)
        return self.run(lambda: self.connector.invoke(invocation), invocation)

    async def run(self, work: Callable[[], Awaitable[Any]], invocation: Invocation) -> Result:
        breaker, grace = self.config.breaker or invocation.policy.config.breaker, self.connector.grace
        self.circuit.admit(self.name, breaker)
        await self._take_a_place()
        streams = False
        try:
            with self._as_refusals(invocation.is_write, invocation.timeout):
                async with asyncio.timeout(None if grace is None else invocation.timeout + grace):
                    reply = as_result(await work())
            self.circuit.note(breaker, failed=reply.status in UNHEALTHY_STATUSES)
            if isinstance(body := reply.body, Stream):
                streams = True
                return replace(reply, body=Stream(aiter(body), lambda: self._leave_after(body)))
            return reply
        except ToolError as error:
            self.circuit.note(breaker, failed=False)
            return HttpResponse.of_json(str(error), DECLINED)
        except Misconfigured:
            raise
        except Refusal as refusal:
            if refusal.blames_upstream:  # one slow tool or query says nothing of the others
                self.circuit.note(breaker, failed=not refusal.sent or grace is None or self.health == "down")
            raise
        finally:
            if not streams:
                self._leave()

    async def current_offers(self, *, fresh: bool = False) -> Mapping[str, Offer]:
        if fresh or time.monotonic() > self._offers_until:
            with self._as_refusals(False, _CHECK_WITHIN):
                offers = await asyncio.wait_for(self.connector.capabilities(), _CHECK_WITHIN)
            self.offers, self._offers_until = {offer.name: offer for offer in offers}, time.monotonic() + _OFFERS_KEPT
        return self.offers

    def check(self) -> asyncio.Task[None]:
        """Starts a health check, unless one is under way."""
        if not self._checking or self._checking.done():
            self._checking = asyncio.create_task(self._check())
        return self._checking

    async def _check(self) -> None:
        try:
            await asyncio.wait_for(self.connector.health(), _CHECK_WITHIN)
            await self.current_offers()
            health, self.problem = "up", ""
        except Exception as error:
            health, self.problem = getattr(error, "state", "down"), _cause_of(error)
        if health != self.health and (self.health, health) != ("unknown", "up"):
            logger.warning("a connector's health has changed", extra={"connector": self.name, "health": health})
        if health != self.health:
            self.health, self.since = health, time.time()

    async def retire(self) -> None:
        """Closes it once its last call has ended."""
        self._retired.set()
        if self._checking:
            self._checking.cancel()
        try:
            while self.in_use:
                self._idle.clear()
                await self._idle.wait()
        finally:
            with suppress(Exception):
                await asyncio.wait_for(self.connector.close(), _CHECK_WITHIN)

    async def _subscribe(self, invocation: Invocation, after: str | None) -> Result:
        """Yields a subscription's messages. It takes no place in the pool, which it would hold for hours."""
        source = self.connector
        assert isinstance(source, EventSource)
        if self.subscribers >= (most := self.config.pool.max_subscribers):
            raise Refusal(Code.OVERLOADED, f"{self.name} has {most} subscribers (pool.max_subscribers).", retry_after=5)

        async def events() -> Chunks:
            self.subscribers += 1
            deliveries = source.subscribe(invocation, after)
            try:
                with self._as_refusals(False, invocation.timeout):
                    await asyncio.wait_for(anext(deliveries), invocation.timeout + 1)
                    yield b": subscribed\n\n"
                    async with aclosing(as_events(deliveries, invocation, self._retired)) as flow:
                        async for event in flow:
                            yield event
            finally:
                self.subscribers -= 1
                with suppress(Exception):
                    await deliveries.aclose()

        headers = Headers({"content-type": "text/event-stream", "cache-control": "no-cache"})
        flow = events()
        first = await anext(flow)
        return HttpResponse(200, headers, Stream(flow).after(first))

    async def _take_a_place(self) -> None:
        pool = self.config.pool
        try:
            async with asyncio.timeout(pool.wait if self._places.locked() else None):
                await self._places.acquire()
        except TimeoutError:
            detail = (
                f"Nothing was sent: {self.name} is busy with {pool.max_size} calls (pool.max_size). Try again shortly."
            )
            raise Refusal(Code.OVERLOADED, detail, retry_after=1) from None
        self.in_use += 1

    def _leave(self) -> None:
        self._places.release()
        self.in_use -= 1
        self._idle.set()

    async def _leave_after(self, body: Stream) -> None:
        self._leave()
        await body.aclose()

    @contextmanager
    def _as_refusals(self, is_write: bool, timeout: float) -> Iterator[None]:
        failures = Failures(self.name, Effect.WRITE if is_write else Effect.READ)
        try:
            yield
        except (Refusal, ToolError):
            raise
        except Unavailable as why:
            raise failures.unreachable(str(why)) from None
        except TimeoutError:
            raise failures.silent(timeout) from None
        except Exception as error:
            logger.warning("a connector failed", exc_info=error, extra={"connector": self.name})
            raise failures.broken(f"failed with {type(error).__name__}") from None  # its message may quote data


def _cause_of(error: Exception) -> str:
    """Says why a health check failed. Only Pillion's own messages are shown, since a driver's may quote a secret."""
    if isinstance(error, Unavailable | Refusal):
        return str(error)
    if isinstance(error, TimeoutError):
        return f"it did not answer within {_CHECK_WITHIN} s"
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else type(error).__name__
