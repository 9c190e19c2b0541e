"""The one place that builds a running sidecar. Parts start in the order written, and stop in the reverse."""

import asyncio
import logging
import resource
import signal
import ssl
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import uvloop
from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics
from starlette.types import ASGIApp

from pillion import clock
from pillion.admin.app import admin_app
from pillion.admin.context import Context
from pillion.audit.log import AuditLog
from pillion.audit.rule_archive import RuleArchive
from pillion.connectors.dialer import upstream_trust
from pillion.connectors.hub import Hub
from pillion.connectors.kinds import missing_extra
from pillion.fleet.rule_store import RuleStore
from pillion.identity.key_sets import KeySets
from pillion.listeners.proxy import ProxyListener
from pillion.loading.loader import Checks, load_snapshot
from pillion.loading.sources import Sources
from pillion.metrics import CallMetrics
from pillion.pipeline import Pipeline
from pillion.policy.files import StoredRules
from pillion.runtime.dispatch import Dispatcher
from pillion.runtime.logs import log_as_json
from pillion.runtime.memory import collect_garbage, tune_memory
from pillion.runtime.reloading import Reloader
from pillion.runtime.rotation import RotatingKeys
from pillion.runtime.servers import CannotListen, bind, refusing_faults, serving
from pillion.runtime.stores import fleet_database, open_stores
from pillion.runtime.upkeep import audit_upkeep, every, in_background
from pillion.state import SharedState
from pillion.storage.files import StoreError, claimed
from pillion.tasks.runs import RunStore

if TYPE_CHECKING:
    from pillion.listeners.grpc import GrpcListener
    from pillion.listeners.postgres.server import PostgresListener


logger = logging.getLogger(__name__)


class Start:
    """Loads all that must be right before a port is opened. This blocks."""

    def __init__(self, path: Path) -> None:
        self.sources = sources = Sources(path)
        if sources.stored:
            with suppress(StoreError):  # it then starts on its last good rules
                sources.stored = asyncio.run(_newest_rules(sources))
        self.snapshot = sources.first_snapshot()
        self.trust = partial(upstream_trust, sources.config.tls.upstream_ca)
        self.hub = Hub(self.trust, sources.config.listeners)
        self.checks = Checks(self.hub, reads_secrets=True)
        self.loaded = load_snapshot(sources, self.snapshot, self.checks)


async def _newest_rules(sources: Sources) -> StoredRules:
    async with fleet_database(sources.config) as database:
        return await RuleStore(database).newest(sources.stored)


def run(path: Path) -> None:
    tune_memory()
    first = Start(path)
    log_as_json(first.loaded.policy.config.log_level)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each call in flight takes two
    sys.setswitchinterval(0.0005)  # how long a thread at work on a large body can keep the loop waiting
    uvloop.run(_serve(first))


async def _serve(first: Start) -> None:
    config, stop = first.loaded.policy.config, _on_signal()
    async with running(first) as current:
        logger.info("ready", extra={"listen": str(config.listen), "admin": str(config.admin.listen)})
        async with in_background(collect_garbage(current)):
            await stop.wait()
        logger.info("draining", extra={"seconds": config.drain})
    logger.info("stopped")


@asynccontextmanager
async def running(first: Start) -> AsyncIterator[Callable[[], Pipeline]]:
    config, draining, registry = first.loaded.policy.config, asyncio.Event(), _registry()
    async with AsyncExitStack() as stack:
        start = stack.enter_async_context
        stack.enter_context(claimed(config.data))
        agents = stack.enter_context(bind(config.listen, "listen"))
        operators = stack.enter_context(bind(config.admin.listen, "admin.listen"))
        keys = RotatingKeys(config)

        audit = await start(AuditLog.open(config.data))
        await start(audit_upkeep(audit, config, first.trust, registry))
        stores = await start(open_stores(config, keys.key, audit, registry))
        hub, ledger = first.hub, stores.ledger
        hub.adopt(first.checks.prepared._replace(secrets=first.loaded.secrets))
        stack.push_async_callback(hub.close)
        metrics, key_sets = CallMetrics(registry), KeySets(hub.forwarder)
        state = SharedState(
            audit,
            ledger,
            hub,
            metrics,
            stores.degradations,
            key_sets,
            stores.rates,
            stores.budgets,
            stores.conversations,
            RunStore(ledger.store.database),
            RuleArchive(ledger.store.database),
        )
        reloader = Reloader(first.sources, first.snapshot, first.loaded, state, registry)
        dispatcher = Dispatcher(current := reloader.current)
        ledger.observers.append(dispatcher.send)
        rule_store = RuleStore(ledger.store.database) if first.sources.stored else None
        context = Context(current, reloader.state, registry, dispatcher.send, stores.records, draining.is_set)
        admin = admin_app(context, _authoring(context, first.sources, rule_store))
        await start(serving(refusing_faults(admin), operators, drain=1, tls=keys.operators))
        stack.push_async_callback(ledger.drain, config.drain)
        upkeep = (
            every(3 if ledger.is_shared else 1, dispatcher.sweep),
            every(1, partial(_sweep_conversations, current)),
            every(2, hub.upkeep),
            every(0.5, partial(state.archive.upkeep, max_age := config.audit.retention.max_age)),
            every(60, lambda: state.runs.forget(clock.now() - max_age), after=60),
            every(1, keys.refresh),
            every(1, partial(_refresh_identities, current)),
            *([every(0.4, partial(reloader.follow, rule_store))] if rule_store else []),
        )
        await start(in_background(reloader.run(), *upkeep))
        await start(serving(ProxyListener(current, lambda: keys.authority), agents, config.drain, keys.agents))
        if config.grpc:
            await start(_grpc_listener(current).serving(config))
        if config.postgres:
            port = stack.enter_context(bind(config.postgres.listen, "postgres.listen"))
            await start(_postgres_listener(current, keys.agents).serving(port))
        stack.callback(setattr, ledger, "is_stopping", True)
        stack.callback(draining.set)
        yield current


def _authoring(context: Context, sources: Sources, rule_store: RuleStore | None) -> ASGIApp:
    """Imports the routes for editing rules when one is first called, which most sidecars never see."""

    @cache
    def routes() -> ASGIApp:
        from pillion.authoring.routes import authoring_routes

        return authoring_routes(context, sources, rule_store)

    return lambda scope, receive, send: routes()(scope, receive, send)


async def _refresh_identities(current: Callable[[], Pipeline]) -> None:
    await asyncio.gather(*(each.identities.refresh() for each in (current(), *current().teams.values())))


async def _sweep_conversations(current: Callable[[], Pipeline]) -> None:
    if any(each.tracks_conversations for each in current().policy.with_teams):
        await current().state.conversations.sweep()


def _grpc_listener(current: Callable[[], Pipeline]) -> "GrpcListener":
    try:
        from pillion.listeners.grpc import GrpcListener
    except ImportError as missing:
        raise CannotListen(f"grpc.listen {missing_extra(missing, 'grpc')}") from None
    return GrpcListener(current)


def _postgres_listener(current: Callable[[], Pipeline], tls: ssl.SSLContext | None) -> "PostgresListener":
    try:
        from pillion.listeners.postgres.server import PostgresListener
    except ImportError as missing:
        raise CannotListen(f"postgres.listen {missing_extra(missing, 'postgres')}") from None
    return PostgresListener(current, tls)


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
