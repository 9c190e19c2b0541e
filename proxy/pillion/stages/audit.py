"""Wraps every call: no response leaves before its record is committed, and whatever goes wrong is a refusal."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from pillion.audit.record import Event
from pillion.audit.recorder import Recorder
from pillion.core.call import AuditDraft, Call
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.metrics import CallMetrics
from pillion.stages.admission import InFlight
from pillion.stages.alarms import Alarms
from pillion.stages.stage import WOULD_REFUSE
from pillion.storage.files import StoreError
from pillion.wire.headers import declared_length
from pillion.wire.stream import Chunks, Stream, discard
from pillion.wire.values import replace

_HUNG_UP = 499  # as nginx logs it

logger = logging.getLogger(__name__)


def _as_refusal(error: Exception, call: Call) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, StoreError):
        return _store_unavailable(call)
    logger.error("a guard failed, so the call was refused", exc_info=error, extra={"call_id": call.id})
    return Refusal(Code.INTERNAL_ERROR, "Pillion could not finish checking this call. Report it to an operator.")


def _store_unavailable(call: Call) -> Refusal:
    detail = "Pillion cannot keep its records at the moment, so it refuses calls. Make the same call again later."
    return Refusal(Code.STORE_UNAVAILABLE, detail, retry_after=5, task_id=call.audit.task_id)


class Audited:
    def __init__(self, recorder: Recorder, metrics: CallMetrics, in_flight: InFlight, alarms: Alarms | None) -> None:
        self._recorder, self._metrics, self._in_flight, self._alarms = recorder, metrics, in_flight, alarms
        self._logged: set[object] = set()

    async def __call__(self, call: Call, onward: Callable[[Call], Awaitable[Result]]) -> Result:
        try:
            if self._recorder.log.failure:
                raise _store_unavailable(call)
            response = await onward(call)
        except Exception as error:
            if (refusal := _as_refusal(error, call)).is_tool_error:
                call.audit.notes["tool_error"] = True
            await self._close(call, None, refusal)
            raise refusal from None
        except BaseException:
            if call.disconnect.cancelled_the_call:
                call.audit.notes["abandoned"] = True
                await self._close(call, _HUNG_UP, None)
            else:
                await self._close(call, None, Refusal(Code.OVERLOADED, "Pillion was stopped before the call ended."))
            raise
        if response.is_tool_error and not response.is_stored:
            call.audit.notes["tool_error"] = True
        if isinstance(response.body, bytes):
            await self._close(call, response.status, None)
            return response
        try:
            await self._recorder.call(Event.OPEN, call, response.status)
        except StoreError:
            await discard(response.body)
            await self._close(call, response.status, _store_unavailable(call))
            raise _withheld(call) from None
        except asyncio.CancelledError:
            await self._closing(call, response, response.body).aclose()
            raise
        return replace(response, body=self._closing(call, response, response.body))

    async def _close(self, call: Call, status: int | None, refusal: Refusal | None) -> None:
        draft = call.audit
        decision = "allow" if status else "refuse"
        code = refusal.code if refusal else ""
        try:
            await self._recorder.call(Event.CALL, call, status, refusal)
        except StoreError:
            decision, code = "refuse", Code.STORE_UNAVAILABLE
            raise _withheld(call) from None
        finally:
            self._in_flight.leave(draft.agent, draft.call_id)
            seconds = time.perf_counter() - draft.started
            self._metrics.count(draft.agent or "", draft.capability or "", decision, code, seconds)
        if WOULD_REFUSE in draft.notes:
            self._tell_of_monitoring(draft)
        if self._alarms:
            await self._alarms.observe(call, status, refusal)

    def _tell_of_monitoring(self, draft: AuditDraft) -> None:
        about = {"agent": draft.agent, "capability": draft.capability, "code": draft.notes[WOULD_REFUSE]}
        self._metrics.monitored.labels(**about).inc()
        if (kind := tuple(about.values())) not in self._logged:  # audit has every one
            self._logged.add(kind)
            logger.warning("monitor mode let through a call that the rules would refuse", extra=about)

    def _closing(self, call: Call, response: Result, body: Stream) -> Stream:
        closed = False

        async def close(refusal: Refusal | None) -> None:
            nonlocal closed
            if not closed:
                closed = True
                await self._close(call, response.status, refusal)

        async def chunks() -> Chunks:
            remaining, last = declared_length(response.headers), b""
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
                call.audit.notes["abandoned"] = True
            with suppress(Refusal):
                await close(None)

        return Stream(chunks(), abandon)


def _withheld(call: Call) -> Refusal:
    if not call.audit.sent_unguarded:
        return _store_unavailable(call)
    detail = "The write was sent, but its response is withheld because Pillion cannot keep its records. Do not retry."
    return Refusal(Code.STORE_UNAVAILABLE, detail, retryable=False, task_id=call.audit.task_id, sent=True)
