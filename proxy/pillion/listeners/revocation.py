"""Cuts a streaming response once its caller's credential is revoked, or its agent is blocked."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pillion.core.call import Call
from pillion.core.refusal import Refusal
from pillion.pipeline import Pipeline
from pillion.policy.alerts import Level
from pillion.rule_watch import LOOK_EVERY


@asynccontextmanager
async def until_revoked(call: Call, pipeline: Pipeline) -> AsyncIterator[None]:
    """Interrupts the block with the refusal. A timer does the looking, so a chunk costs nothing."""
    loop, refusals = asyncio.get_running_loop(), list[Refusal]()
    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        try:
            pipeline.degradations.refuse_if(pipeline.latest.identities.identify(call.caller)[0].name, Level.BLOCK)
            timer = loop.call_later(LOOK_EVERY, look)
        except Refusal as refusal:
            refusals.append(refusal)
            deadline.reschedule(0)

    timer = loop.call_later(LOOK_EVERY, look)
    try:
        async with asyncio.timeout(None) as deadline:
            yield
    except TimeoutError:
        if not refusals:
            raise
        call.audit.notes["cut"] = refusals[0].code
        raise refusals[0] from None
    finally:
        timer.cancel()
