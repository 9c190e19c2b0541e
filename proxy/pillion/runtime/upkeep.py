"""Runs the periodic jobs: checkpoints, retention, export and the ledger's sweep."""

import asyncio
import logging
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge

from pillion.audit.collector import Collector
from pillion.audit.log import AuditLog
from pillion.audit.retention import enforce_retention, retention_clock
from pillion.policy.config import Config
from pillion.storage.files import StoreError

LAST_EXPORT_SECONDS = 1.5  # Kubernetes may leave a sidecar only 2 s to stop

logger = logging.getLogger(__name__)


@asynccontextmanager
async def in_background(*jobs: Coroutine[None, None, None]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def every(seconds: float, job: Callable[[], Awaitable[None]], after: float = 0) -> None:
    failing = False
    await asyncio.sleep(after)
    while True:
        try:
            await job()
            failing = False
        except Exception as error:
            if not failing:
                cause = {"cause": str(error)} if isinstance(error, StoreError) else {}
                logger.error("upkeep failed, and will be tried again", exc_info=not cause, extra=cause)
            failing = True
        await asyncio.sleep(seconds)


@asynccontextmanager
async def audit_upkeep(
    log: AuditLog, config: Config, trust: Callable[[], ssl.SSLContext], registry: CollectorRegistry
) -> AsyncIterator[None]:
    lost = Counter("pillion_audit_records_lost", "Records that will never reach the collector.", registry=registry)
    writable = Gauge("pillion_audit_writable", "0 while audit cannot be written.", registry=registry)
    writable.set_function(lambda: not log.failure)
    steady = await retention_clock(log)
    jobs = [
        every(1, log.checkpoint),
        every(1, log.probe),
        every(5, partial(enforce_retention, log, config.audit, steady, lost.inc), after=1),
    ]
    async with AsyncExitStack() as stack:
        collector = Collector(config.audit.otlp, os.environ)
        if any(endpoints := (collector.endpoint("logs"), collector.endpoint("traces"))):
            from pillion.audit.export import Exporter  # protobuf and httpx take 6 MB

            resource = collector.resource(config.instance + log.instance_suffix)
            exporter = Exporter(log, collector, endpoints, resource, trust, lost.inc)
            backlog = Gauge(
                "pillion_audit_export_backlog", "Records that the collector has yet to take.", registry=registry
            )
            backlog.set_function(lambda: log.head.seq - exporter.exported)
            [(exporter.exported,)] = await log.execute("SELECT record FROM exported")
            log.readers["audit.otlp"] = lambda: exporter.exported
            stack.push_async_callback(exporter.close, LAST_EXPORT_SECONDS)
            jobs.append(every(1, exporter.run))
        async with in_background(*jobs):
            yield
