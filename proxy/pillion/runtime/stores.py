"""Where state is kept: in this sidecar, or with `shared` in the fleet's Redis and PostgreSQL."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Gauge

from pillion import clock
from pillion.alerts.degradations import Degradations
from pillion.audit.ids import stored_form
from pillion.audit.log import AuditLog
from pillion.audit.search import local
from pillion.connectors.kinds import missing_extra
from pillion.conversations import store as conversation_store
from pillion.conversations.registry import Conversations
from pillion.policy.config import Config, SharedServer
from pillion.policy.secrets import MissingSecret, secret_of
from pillion.runtime.upkeep import LAST_EXPORT_SECONDS, every, in_background
from pillion.stages.rates import Rates
from pillion.storage.database import Database, LocalDatabase
from pillion.storage.files import StoreError
from pillion.storage.keys import DataKey
from pillion.storage.paging import Query
from pillion.tasks import store as tasks
from pillion.tasks.ledger import LEASE, Ledger
from pillion.tasks.spending import Spending, StoredSpending
from pillion.tasks.store import TaskStore

if TYPE_CHECKING:
    from pillion.fleet.postgres import SharedDatabase


@dataclass
class Stores:
    ledger: Ledger
    records: Query
    budgets: Callable[[str, float], Spending]
    rates: Rates
    degradations: Degradations
    conversations: Conversations


def shared_database(server: SharedServer) -> "SharedDatabase":
    try:
        from pillion.fleet.postgres import SharedDatabase

        return SharedDatabase(secret_of(server, "url").read(), server.max_connections)
    except ImportError as missing:
        raise StoreError(f"shared.postgres {missing_extra(missing, 'postgres')}") from None
    except MissingSecret as missing:
        raise StoreError(f"shared.postgres: {missing}") from None


@asynccontextmanager
async def fleet_database(config: Config) -> AsyncIterator["SharedDatabase"]:
    """Opens the fleet's database for a moment, outside a running sidecar."""
    if not config.shared.postgres:
        raise StoreError("the config has no shared.postgres")
    database = shared_database(config.shared.postgres)
    try:
        yield database
    finally:
        await database.close()


@asynccontextmanager
async def open_stores(
    config: Config, key: DataKey, audit: AuditLog, registry: CollectorRegistry
) -> AsyncIterator[Stores]:
    is_up = Gauge("pillion_shared_up", "0 while a shared store is down.", ["store"], registry=registry)
    async with AsyncExitStack() as stack:
        shared = shared_database(config.shared.postgres) if config.shared.postgres else None
        if shared:
            await _refuse_to_strand_tasks(config.data)
        database = shared or LocalDatabase(config.data / tasks.FILE_NAME, tasks.MIGRATIONS)
        audit.pinned.add(*config.data.glob("tasks.db"), *config.data.glob("tasks.db-wal"))
        stack.push_async_callback(database.close)
        ledger, records = Ledger(TaskStore(database, key), key), shared.search if shared else local(audit.path)
        conversations = _conversations(config.data, shared, key, audit, stack)
        stores = Stores(
            ledger, records, partial(StoredSpending, database), Rates(), Degradations(config.data), conversations
        )
        if shared:
            from pillion.fleet.records import Shipper

            shipper = Shipper(audit, shared, config.instance)
            is_up.labels("postgres").set_function(lambda: not shared.is_down)
            backlog = Gauge("pillion_audit_shared_backlog", "Records not yet in the fleet's table.", registry=registry)
            backlog.set_function(lambda: audit.head.seq - shipper.shipped)
            audit.readers["shared.postgres"] = lambda: shipper.shipped
            stack.push_async_callback(shipper.finish, LAST_EXPORT_SECONDS)
            ship, renew = (partial(shared.ahead_of_calls, job) for job in (shipper.catch_up, ledger.renew_leases))
            await stack.enter_async_context(in_background(every(0.5, ship), every(LEASE / 4, renew)))
        if config.shared.redis:
            await _use_redis(stores, config.shared.redis, stack, is_up)
        yield stores


def _conversations(
    data: Path, shared: "SharedDatabase | None", key: DataKey, audit: AuditLog, stack: AsyncExitStack
) -> Conversations:
    """Opens conversations.db only when a rule first needs it."""
    closing = AsyncExitStack()
    stack.push_async_exit(closing)

    @cache
    def database() -> Database:
        if shared:
            return shared
        try:
            local_file = LocalDatabase(data / conversation_store.FILE_NAME, conversation_store.MIGRATIONS)
        except OSError as error:
            raise StoreError(f"{conversation_store.FILE_NAME}: {error.strerror}") from None
        closing.push_async_callback(local_file.close)
        audit.pinned.add(data / conversation_store.FILE_NAME)
        return local_file

    store = conversation_store.ConversationStore(database, key)
    return Conversations(store, partial(stored_form, key=key), is_shared=bool(shared))


async def _refuse_to_strand_tasks(data: Path) -> None:
    """Refuses to join a fleet while tasks.db has unsettled tasks.

    A fleet does not read tasks.db, so a held write would be lost, and an unknown one sent again.
    """
    if not (data / "tasks.db").exists():
        return
    database = LocalDatabase(data / tasks.FILE_NAME, tasks.MIGRATIONS)
    try:
        sql = "SELECT count(*) FROM tasks WHERE state IN ('pending', 'running', 'unknown') AND keep_until > ?"
        [(unsettled,)] = await database.execute(sql, (clock.now(),))
    finally:
        await database.close()
    if unsettled:
        raise StoreError(
            f"{data / 'tasks.db'} holds {unsettled} held or unknown write(s), which shared.postgres would not know of; "
            "run without it, and settle them with pillion tasks"
        )


async def _use_redis(stores: Stores, server: SharedServer, stack: AsyncExitStack, is_up: Gauge) -> None:
    try:
        from pillion.fleet.redis import SharedRates, SharedRedis, SharedSpending
    except ImportError as missing:
        raise StoreError(f"shared.redis {missing_extra(missing, 'redis')}") from None
    redis = SharedRedis(secret_of(server, "url").read(), server.max_connections)
    stores.rates = SharedRates(redis)
    if not stores.ledger.is_shared:  # PostgreSQL keeps them more surely
        stores.budgets = partial(SharedSpending, redis)
    is_up.labels("redis").set_function(lambda: not redis.is_down)
    stack.push_async_callback(redis.pool.disconnect)
    await redis.pool_degradations(stores.degradations)
    await stack.enter_async_context(in_background(every(0.25, partial(redis.pool_degradations, stores.degradations))))
