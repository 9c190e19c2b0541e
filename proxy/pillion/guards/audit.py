"""Wraps every call: no answer leaves before its record is committed, and whatever goes wrong is a refusal."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from pillion.audit.record import Event
from pillion.call import Answer, Call, Trail
from pillion.guards.alarms import Alarms
from pillion.guards.monitoring import WOULD_REFUSE
from pillion.guards.stateful import Services
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.storage.files import StoreError
from pillion.wire.headers import declared_length
from pillion.wire.stream import Chunks, Stream, discard

_HUNG_UP = 499  # as nginx logs it

logger = logging.getLogger(__name__)


def _as_refusal(error: Exception, call: Call) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, StoreError):
        return _store_unavailable(call)
    logger.error("a guard failed, so the call was refused", exc_info=error, extra={"call_id": call.trail.call_id})
    return Refusal(Code.INTERNAL_ERROR, "Pillion could not finish checking this call. Report it to an operator.")


def _store_unavailable(call: Call) -> Refusal:
    detail = "Pillion cannot keep its records at the moment, so it refuses calls. Make the same call again later."
    return Refusal(Code.STORE_UNAVAILABLE, detail, retry_after=5, task_id=call.trail.task_id)


class Audited:
    def __init__(self, services: Services, policy: Policy) -> None:
        self._recorder = services.recorder
        self._lasting = services.lasting
        self._max_pending = policy.config.max_pending_requests
        self._alarms = Alarms(policy, services) if policy.alerts else None
        self._logged: set[object] = set()

    async def __call__(self, call: Call, onward: Callable[[Call], Awaitable[Answer]]) -> Answer:
        self._lasting.calls_in_flight += 1
        try:
            self._admit(call)
            answer = await onward(call)
        except Exception as error:
            refusal = _as_refusal(error, call)
            await self._close(call, None, refusal)
            raise refusal from None
        except BaseException:
            if "abandoned" in call.trail.notes:
                await self._close(call, _HUNG_UP, None)
            else:
                await self._close(call, None, Refusal(Code.OVERLOADED, "Pillion was stopped before the call ended."))
            raise
        if isinstance(answer.body, bytes):
            await self._close(call, answer.status, None)
            return answer
        try:
            await self._recorder.call(Event.OPEN, call, answer.status)
        except StoreError:
            await discard(answer.body)
            await self._close(call, answer.status, _store_unavailable(call))
            raise _withheld(call) from None
        except asyncio.CancelledError:
            await self._closing(call, answer, answer.body).aclose()
            raise
        return replace(answer, body=self._closing(call, answer, answer.body))

    def _admit(self, call: Call) -> None:
        if self._lasting.audit.failure:
            raise _store_unavailable(call)
        if self._lasting.calls_in_flight > self._max_pending:
            detail = f"{self._max_pending} calls are already in flight (max_pending_requests). Try again shortly."
            raise Refusal(Code.OVERLOADED, detail, retry_after=1)

    async def _close(self, call: Call, status: int | None, refusal: Refusal | None) -> None:
        trail = call.trail
        decision = "allow" if status else "refuse"
        code = refusal.code if refusal else ""
        try:
            await self._recorder.call(Event.CALL, call, status, refusal)
        except StoreError:
            decision, code = "refuse", Code.STORE_UNAVAILABLE
            raise _withheld(call) from None
        finally:
            self._lasting.calls_in_flight -= 1
            seconds = time.perf_counter() - trail.started
            self._lasting.metrics.count(trail.agent or "", trail.capability or "", decision, code, seconds)
        if WOULD_REFUSE in trail.notes:
            self._tell_of_monitoring(trail)
        if self._alarms:
            await self._alarms.observe(call, status, refusal)

    def _tell_of_monitoring(self, trail: Trail) -> None:
        about = {"agent": trail.agent, "capability": trail.capability, "code": trail.notes[WOULD_REFUSE]}
        self._lasting.metrics.monitored.labels(**about).inc()
        if (kind := tuple(about.values())) not in self._logged:  # audit has every one
            self._logged.add(kind)
            logger.warning("monitor mode let through a call that the rules would refuse", extra=about)

    def _closing(self, call: Call, answer: Answer, body: Stream) -> Stream:
        closed = False

        async def close(refusal: Refusal | None) -> None:
            nonlocal closed
            if not closed:
                closed = True
                await self._close(call, answer.status, refusal)

        async def chunks() -> Chunks:
            remaining, last = declared_length(answer.headers), b""
            try:
                async for chunk in body:
                    remaining = remaining and remaining - len(chunk)
                    if remaining == 0:  # with these bytes the agent has it all, so they wait for the record
                        last += chunk
                    else:
                        yield chunk
            except Exception as error:
                refusal = _as_refusal(error, call)
                await close(refusal)
                raise refusal from None
            await close(None)
            yield last

        async def abandon() -> None:
            await body.aclose()
            if not closed:
                call.trail.notes["abandoned"] = True
            with suppress(Refusal):
                await close(None)

        return Stream(chunks(), abandon)


def _withheld(call: Call) -> Refusal:
    if not call.trail.sent_unguarded:
        return _store_unavailable(call)
    detail = "The write was sent, but its answer is withheld because Pillion cannot keep its records. Do not retry."
    return Refusal(Code.STORE_UNAVAILABLE, detail, retryable=False, task_id=call.trail.task_id, sent=True)
