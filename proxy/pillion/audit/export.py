"""Ships records to a collector at least once: from the store, by a cursor that moves only after a delivery."""

import asyncio
import logging
import random
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from pillion.audit import otlp
from pillion.audit.log import AuditLog
from pillion.audit.record import MIGRATIONS
from pillion.policy.config import Otlp
from pillion.policy.secrets import MissingSecret
from pillion.storage.files import StoreError
from pillion.storage.sqlite import reading
from pillion.wire.headers import Headers, MediaType

_BATCH = 500
_LINGER = 0.25
_LONGEST_PAUSE = 5.0
_LONGEST_RETRY_AFTER = 300

logger = logging.getLogger(__name__)


class _NotDelivered(Exception):
    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Exporter:
    def __init__(
        self, log: AuditLog, config: Otlp, instance: str, trust: ssl.SSLContext, count_lost: Callable[[int], None]
    ) -> None:
        self.exported = 0
        self._log = log
        self._config = config
        self._instance = instance
        self._count_lost = count_lost
        self._url = str(config.endpoint).rstrip("/").removesuffix("/v1/logs") + "/v1/logs"
        self._client = httpx.AsyncClient(trust_env=False, verify=trust, timeout=10)
        self._batch = _BATCH

    async def run(self) -> None:
        pause = 0.0
        while True:
            try:
                await self._catch_up()
                pause = 0
                await asyncio.sleep(_LINGER)
            except (_NotDelivered, StoreError, MissingSecret) as error:
                if not pause:
                    logger.warning("audit export failed; records are kept for later", extra={"cause": str(error)})
                pause = min(pause * 2 or _LINGER, _LONGEST_PAUSE)
                await asyncio.sleep(max(pause * random.uniform(0.5, 1), getattr(error, "retry_after", 0)))

    async def close(self, within: float) -> None:
        try:
            async with asyncio.timeout(within):
                await self._log.checkpoint()
                await self._catch_up()
        except (_NotDelivered, StoreError, MissingSecret, TimeoutError):
            logger.warning("some audit records are not exported; they will be after the next start")
        await self._client.aclose()

    async def _catch_up(self) -> None:
        while True:
            size = self._batch
            entries, cursor = await asyncio.to_thread(self._next_entries)
            if entries:
                if not await self._deliver(entries):
                    continue
                await self._log.execute("UPDATE exported SET record = ?, checkpoint = ?", cursor)
            self.exported = cursor[0]
            if len(entries) < size:
                return

    def _next_entries(self) -> tuple[list[dict[str, Any]], tuple[int, int]]:
        with reading(self._log.path, len(MIGRATIONS)) as store:
            seq, checkpoint_id = store.execute("SELECT record, checkpoint FROM exported").fetchone()
            records = store.execute("SELECT * FROM records WHERE seq > ? ORDER BY seq LIMIT ?", (seq, self._batch))
            entries = [dict(row) for row in records]
            seq = entries[-1]["seq"] if entries else seq
            newer = "SELECT * FROM checkpoints WHERE id > ? ORDER BY id LIMIT ?"
            for row in store.execute(newer, (checkpoint_id, self._batch)):
                checkpoint = dict(row)
                checkpoint_id = checkpoint.pop("id")
                entries.append({"event": "checkpoint", **checkpoint})
        return entries, (seq, checkpoint_id)

    async def _deliver(self, entries: list[dict[str, Any]]) -> bool:
        """Posts a batch to the collector. Returns False if it must be sent again in smaller pieces."""
        headers = {name: header.prefix + header.secret.read() for name, header in self._config.headers.items()}
        content = await asyncio.to_thread(otlp.encode, self._instance, entries)
        try:
            response = await self._client.post(
                self._url, content=content, headers={**headers, "content-type": otlp.PROTOBUF}
            )
        except httpx.HTTPError as error:
            raise _NotDelivered(type(error).__name__) from None
        status, media = response.status_code, MediaType.of(Headers(response.headers))
        rejected = otlp.rejected_in(media, response.content) if response.is_success else None
        if status == 413 or (status == 400 and otlp.is_bad_data(media, response.content)):
            if self._batch > 1:  # so that one bad record does not take the others with it
                self._batch = max(min(self._batch, len(entries)) // 2, 1)
                return False
            rejected = len(entries)  # OTLP: rejected data is never sent again
        if rejected is None:  # the collector is busy or misconfigured, or something else has answered
            raise _NotDelivered(f"HTTP {status} {media.name}", _seconds_in(response.headers.get("retry-after", "")))
        if rejected:
            logger.error("the collector rejected audit records", extra={"records": rejected})
            self._count_lost(rejected)
        self._batch = min(self._batch + self._batch // 4 + 1, _BATCH)
        return True


def _seconds_in(retry_after: str) -> float:
    with suppress(ValueError):
        wait = (
            int(retry_after)
            if retry_after.isdecimal()
            else parsedate_to_datetime(retry_after).timestamp() - time.time()
        )
        return min(wait, _LONGEST_RETRY_AFTER)
    return 0
