"""Ships records to a collector at least once: from the store, by a cursor that moves only after a delivery."""

import asyncio
import gzip
import logging
import random
import sqlite3
import ssl
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from pillion.audit import otlp
from pillion.audit.collector import Collector, Endpoint
from pillion.audit.log import AuditLog
from pillion.audit.record import MIGRATIONS
from pillion.policy.secrets import MissingSecret
from pillion.storage.files import StoreError
from pillion.storage.sqlite import reading
from pillion.wire.headers import USER_AGENT, Headers, MediaType

_BATCH = 500
_LINGER = 0.25
_LONGEST_PAUSE = 5.0
_LONGEST_RETRY_AFTER = 300
_TRIES_AFTER_500 = 3
_WITHOUT_SPANS = 30  # seconds, after they were not taken

logger = logging.getLogger(__name__)


class _NotDelivered(Exception):
    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class _Signal:
    """Posts one of OTLP's signals."""

    def __init__(self, collector: Collector, endpoint: Endpoint, trust: ssl.SSLContext) -> None:
        self._collector, self._endpoint = collector, endpoint
        try:
            if endpoint.certificate:
                trust.load_verify_locations(endpoint.certificate)
            if endpoint.client_certificate:
                trust.load_cert_chain(endpoint.client_certificate, endpoint.client_key or None)
        except OSError:
            raise StoreError("a certificate or a key that OTEL_EXPORTER_OTLP_* names cannot be read") from None
        self.client = httpx.AsyncClient(trust_env=False, verify=trust, timeout=endpoint.timeout)

    async def post(self, content: bytes) -> httpx.Response:
        headers = {"user-agent": USER_AGENT, **self._endpoint.headers, **self._collector.credentials(self._endpoint)}
        if self._endpoint.is_gzipped:
            content, headers["content-encoding"] = await asyncio.to_thread(gzip.compress, content, 1), "gzip"
        try:
            return await self.client.post(
                self._endpoint.url, content=content, headers=headers | {"content-type": otlp.PROTOBUF}
            )
        except httpx.HTTPError as error:
            raise _NotDelivered(type(error).__name__) from None


class Exporter:
    def __init__(
        self,
        log: AuditLog,
        collector: Collector,
        endpoints: Sequence[Endpoint | None],
        resource: Mapping[str, str],
        trust: Callable[[], ssl.SSLContext],
        count_lost: Callable[[int], None],
    ) -> None:
        """`endpoints` are those for logs and for traces."""
        self.exported = 0
        self._log, self._resource, self._count_lost = log, resource, count_lost
        self._logs, self._traces = (_Signal(collector, each, trust()) if each else None for each in endpoints)
        self._batch = _BATCH
        self._no_spans_until = 0.0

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
        for signal in filter(None, (self._logs, self._traces)):
            await signal.client.aclose()

    async def _catch_up(self) -> None:
        while True:
            size = self._batch
            entries, cursor = await asyncio.to_thread(self._next_entries)
            if entries:
                if self._logs and not await self._deliver(self._logs, entries):
                    continue
                if self._traces and time.monotonic() > self._no_spans_until:
                    await self._offer_spans(self._traces, entries)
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
            # A record that is under suspicion goes alone.
            for row in store.execute(newer, (checkpoint_id, 0 if entries and self._batch == 1 else self._batch)):
                checkpoint_id = row["id"]
                entries.append(_as_entry(row))
        return entries, (seq, checkpoint_id)

    def _newest_checkpoint(self) -> list[dict[str, Any]]:
        with reading(self._log.path, len(MIGRATIONS)) as store:
            return list(map(_as_entry, store.execute("SELECT * FROM checkpoints ORDER BY id DESC LIMIT 1")))

    async def _deliver(self, logs: _Signal, entries: list[dict[str, Any]]) -> bool:
        """Posts a batch to the collector. Returns False if it must be sent again in smaller pieces."""
        content = await asyncio.to_thread(otlp.as_logs, self._resource, entries)
        response = await logs.post(content)
        fails_alone = False
        if response.status_code == 500:
            response, fails_alone = await self._tried_beside_another(logs, content, response)
        status, media = response.status_code, MediaType.of(Headers(response.headers))
        rejected = otlp.rejected_in(media, response.content) if response.is_success else None
        if fails_alone or status == 413 or (status == 400 and otlp.is_bad_data(media, response.content)):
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

    async def _tried_beside_another(
        self, logs: _Signal, content: bytes, response: httpx.Response
    ) -> tuple[httpx.Response, bool]:
        """Finds out whether a 500 is caused by this content, which it is if a checkpoint passes before each try.

        A collector that fails on everything must cost no record.
        """
        harmless = await asyncio.to_thread(self._newest_checkpoint)
        for _ in range(_TRIES_AFTER_500):
            if not harmless or not (await logs.post(otlp.as_logs(self._resource, harmless))).is_success:
                return response, False
            if (response := await logs.post(content)).status_code != 500:
                return response, False
        return response, True

    async def _offer_spans(self, traces: _Signal, entries: list[dict[str, Any]]) -> None:
        """Sends spans once. Many collectors take only logs, and audit must not wait for them."""
        if content := await asyncio.to_thread(otlp.as_spans, self._resource, entries):
            try:
                if not (response := await traces.post(content)).is_success:
                    raise _NotDelivered(f"HTTP {response.status_code}")
            except _NotDelivered as error:
                self._no_spans_until = time.monotonic() + _WITHOUT_SPANS
                logger.warning("the collector took no spans", extra={"cause": str(error)})


def _as_entry(checkpoint: sqlite3.Row) -> dict[str, Any]:
    return {"event": "checkpoint", **{key: value for key, value in dict(checkpoint).items() if key != "id"}}


def _seconds_in(retry_after: str) -> float:
    with suppress(ValueError):
        wait = (
            int(retry_after)
            if retry_after.isdecimal()
            else parsedate_to_datetime(retry_after).timestamp() - time.time()
        )
        return min(wait, _LONGEST_RETRY_AFTER)
    return 0
