"""The one place that builds a running sidecar. Parts start in the order written, and stop in the reverse."""

import asyncio
import gc
import logging
import resource
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import uvloop
from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics

from pillion.admin.app import admin_app
from pillion.admin.context import Context
from pillion.alerts.degradations import Degradations
from pillion.audit.log import AuditLog
from pillion.audit.search import local
from pillion.connectors.dialling import upstream_trust
from pillion.connectors.hub import Hub
from pillion.connectors.kinds import lacking
from pillion.doors.certificates import Authority
from pillion.doors.proxy import ProxyDoor
from pillion.guards.metrics import CallMetrics
from pillion.guards.stateful import Lasting
from pillion.pipeline import Pipeline
from pillion.runtime.dispatch import Dispatcher
from pillion.runtime.listeners import CannotListen, bind, refusing_faults, serving
from pillion.runtime.loading import Files, Loaded, Snapshot
from pillion.runtime.logs import log_as_json
from pillion.runtime.reloading import Reloader
from pillion.runtime.upkeep import audit_upkeep, every, in_background
from pillion.storage.files import claimed
from pillion.storage.keys import DataKey
from pillion.tasks.ledger import Ledger
from pillion.tasks.store import TaskStore

if TYPE_CHECKING:
    from pillion.doors.grpc import GrpcDoor

logger = logging.getLogger(__name__)


def run(path: Path) -> None:
    files = Files(path)
    snapshot = files.snapshot()
    loaded = files.load(snapshot)
    log_as_json(loaded.policy.config.log_level)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each call in flight takes two
    sys.setswitchinterval(0.0005)  # how long a thread at work on a large body can keep the loop waiting
    uvloop.run(_serve(files, snapshot, loaded))


async def _serve(files: Files, snapshot: Snapshot, loaded: Loaded) -> None:
    config, stop = loaded.policy.config, _on_signal()
    async with running(files, snapshot, loaded):
        gc.set_threshold(20_000)  # calls in flight are not garbage, and the default walks them all the time
        gc.freeze()  # what start-up made lives for good, and need not be walked again
        logger.info("ready", extra={"listen": str(config.listen), "admin": str(config.admin.listen)})
        await stop.wait()
        logger.info("draining", extra={"seconds": config.drain})
    logger.info("stopped")


@asynccontextmanager
async def running(files: Files, snapshot: Snapshot, loaded: Loaded) -> AsyncIterator[None]:
    config, draining, registry = loaded.policy.config, asyncio.Event(), _registry()
    async with AsyncExitStack() as stack:
        start = stack.enter_async_context
        stack.enter_context(claimed(config.data))
        agents = stack.enter_context(bind(config.listen, "listen"))
        operators = stack.enter_context(bind(config.admin.listen, "admin.listen"))
        trust, authority = upstream_trust(config.tls.upstream_ca), Authority.open(config.tls, config.data)
        authority.write_bundle(config.tls)

        key = DataKey.open(config.data)
        audit = await start(AuditLog.open(config.data))
        await start(audit_upkeep(audit, config, trust, registry))
        ledger = Ledger(await start(TaskStore.open(config.data, key)), key)
        hub = Hub(partial(upstream_trust, config.tls.upstream_ca), loaded.policy.own_listeners)
        stack.push_async_callback(hub.close)
        lasting = Lasting(audit, ledger, hub, CallMetrics(registry), Degradations(config.data))
        reloader = Reloader(files, snapshot, loaded, lasting, registry)

        def current() -> Pipeline:
            return reloader.pipeline

        dispatcher = Dispatcher(current)
        ledger.observers.append(dispatcher.send)
        admin = admin_app(
            Context(current, reloader.state, registry, dispatcher.send, local(audit.path), draining.is_set)
        )
        await start(serving(refusing_faults(admin), operators, drain=1))
        stack.push_async_callback(ledger.drain, config.drain)
        await start(in_background(reloader.run(), every(1, dispatcher.sweep), every(2, hub.check_health)))
        await start(serving(ProxyDoor(current, authority), agents, config.drain))
        if config.grpc:
            await start(_grpc_door(current).serving(config))
        stack.callback(draining.set)
        yield


def _grpc_door(current: Callable[[], Pipeline]) -> "GrpcDoor":
    try:
        from pillion.doors.grpc import GrpcDoor
    except ImportError as missing:
        raise CannotListen(f"grpc.listen {lacking(missing, 'grpc')}") from None
    return GrpcDoor(current)


def _on_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def _registry() -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry
