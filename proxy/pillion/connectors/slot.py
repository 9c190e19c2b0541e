"""One connector in service, behind a pool and a breaker of its own: its sickness reaches only its own calls."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

from pillion.call import Answer, Effect
from pillion.connectors.breaker import SICK_STATUSES, Circuit
from pillion.connectors.connector import Connector, Invocation, Offer, ToolError, Unavailable
from pillion.connectors.failures import Failures
from pillion.connectors.results import as_answer
from pillion.policy.connectors import ConnectorConfig
from pillion.policy.secrets import Secrets
from pillion.refusal import Code, Refusal
from pillion.wire.stream import Stream

TURNED_DOWN = 422
_OFFERS_KEPT = 5
_CHECK_WITHIN = 5
_GRACE = 0.5  # so that a connector's own timeout, which knows more, comes first

logger = logging.getLogger(__name__)


class Slot:
    def __init__(self, name: str, config: ConnectorConfig, secrets: Secrets, connector: Connector) -> None:
        self.name, self.config, self.secrets, self.connector = name, config, secrets, connector
        self.circuit = Circuit()
        self.health = "unknown"
        self.in_use = 0
        self.offers: Mapping[str, Offer] = {}
        self._offers_until = 0.0
        self._places = asyncio.Semaphore(2**30 if connector.bounds_itself else config.pool.max_size)
        self._idle = asyncio.Event()

    async def invoke(self, invocation: Invocation) -> Answer:
        breaker = self.config.breaker or invocation.policy.config.breaker
        self.circuit.admit(self.name, breaker)
        await self._take_a_place()
        streams = False
        try:
            with self._as_refusals(invocation.is_write, invocation.timeout):
                async with asyncio.timeout(invocation.timeout + _GRACE * self.connector.keeps_time):
                    answer = as_answer(await self.connector.invoke(invocation))
            self.circuit.note(breaker, failed=answer.status in SICK_STATUSES)
            if isinstance(body := answer.body, Stream):
                streams = True
                return replace(answer, body=Stream(aiter(body), lambda: self._leave_after(body)))
            return answer
        except ToolError as error:
            self.circuit.note(breaker, failed=False)
            return Answer.of_json(str(error), TURNED_DOWN)
        except Refusal as refusal:
            if refusal.blames_upstream:  # one slow tool or query says nothing of the others
                self.circuit.note(breaker, failed=not refusal.sent or self.config.type == "http")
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

    async def check(self) -> None:
        try:
            await asyncio.wait_for(self.connector.health(), _CHECK_WITHIN)
            await self.current_offers()
            health = "up"
        except Exception as error:
            health = getattr(error, "state", "down")
        if health != self.health and (self.health, health) != ("unknown", "up"):
            logger.warning("a connector's health has changed", extra={"connector": self.name, "health": health})
        self.health = health

    async def retire(self) -> None:
        """Closes it once its last call has ended."""
        try:
            while self.in_use:
                self._idle.clear()
                await self._idle.wait()
        finally:
            with suppress(Exception):
                await asyncio.wait_for(self.connector.close(), _CHECK_WITHIN)

    async def _take_a_place(self) -> None:
        pool = self.config.pool
        try:
            async with asyncio.timeout(pool.wait):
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
