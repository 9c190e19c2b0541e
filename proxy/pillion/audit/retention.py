"""Drops the oldest records once they pass the age or the size that the config allows."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from pillion.audit.chain import Link
from pillion.audit.log import AuditLog
from pillion.audit.record import timestamp
from pillion.clock import SteadyClock
from pillion.policy.config import Audit

_BATCH = 2000  # calls wait while a batch is deleted
_BYTES_IN_USE = """
    SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""

logger = logging.getLogger(__name__)


async def retention_clock(log: AuditLog) -> SteadyClock:
    """Starts a clock at the newest record, so that starting in the wrong year drops nothing."""
    newest = await log.execute("SELECT time FROM records ORDER BY seq DESC LIMIT 1")
    return SteadyClock(datetime.fromisoformat(newest[0][0]).timestamp() if newest else None)


async def enforce_retention(
    log: AuditLog, config: Audit, steady: SteadyClock, count_lost: Callable[[int], None]
) -> None:
    while last := await _next_cut(log, config, datetime.fromtimestamp(min(steady.now(), time.time()), UTC)):
        [(first,)] = await log.execute("SELECT min(seq) FROM records")
        for reader, reached in log.readers.items():
            if (lost := last.seq - max(reached(), first - 1)) > 0:
                about = {"records": lost, "through_seq": last.seq, "to": reader}
                logger.error("retention is about to drop audit records that were not exported", extra=about)
                count_lost(lost)
        await log.drop_through(last)


async def _next_cut(log: AuditLog, config: Audit, now: datetime) -> Link | None:
    too_old = timestamp(now - timedelta(seconds=min(config.retention.max_age, 1e9)))
    [(size,)] = await log.execute(_BYTES_IN_USE)
    [first] = await log.execute("SELECT seq, time FROM records ORDER BY seq LIMIT 1") or [None]
    if not first or (size <= config.retention.max_size and first[1] >= too_old):
        return None
    oldest = await log.execute("SELECT seq, hash, time FROM records ORDER BY seq LIMIT ?", (_BATCH,))
    expired = next((index for index, (_, _, made) in enumerate(oldest) if made >= too_old), len(oldest))
    a_tenth = (log.head.seq - first[0] + 9) // 10 if size > config.retention.max_size else 0
    dropped = oldest[: max(expired, a_tenth)]
    return Link(*dropped[-1][:2]) if dropped else None
