import asyncio
import threading
from contextlib import closing
from unittest.mock import AsyncMock, Mock

import pytest

from pillion.audit.log import AuditLog
from pillion.audit.record import Record, timestamp
from pillion.storage.database import LocalDatabase
from pillion.storage.files import StoreError
from pillion.storage.sqlite import Store
from pillion.tasks.ledger import Ledger
from pillion.tasks.store import TaskStore


class TooLargeToBind:
    def __conform__(self, _):
        raise MemoryError  # as sqlite3 reports SQLITE_NOMEM


async def test_the_ledger_commits_again_after_a_fault_of_any_kind(tmp_path):
    database = LocalDatabase(tmp_path / "tasks.db", [])
    async with asyncio.timeout(2):
        with pytest.raises(StoreError):
            await database.execute("SELECT ?", [TooLargeToBind()])
        assert await database.execute("SELECT 1")
    await database.close()


@pytest.mark.parametrize("event", ["call", "intent"])
@pytest.mark.parametrize("status", [TooLargeToBind(), 2**70], ids=["memory", "overflow"])
async def test_audit_commits_again_after_a_fault_of_any_kind(tmp_path, event, status):
    record = Record(timestamp(), "here", event, "id")
    async with asyncio.timeout(2), AuditLog.open(tmp_path) as log:
        with pytest.raises(StoreError):
            await log.append(record._replace(status=status))
        await log.append(record)
        assert (log.head.seq, log.failure) == (1, None)


async def test_a_store_is_busy_until_its_thread_is_done_even_if_nobody_waits(tmp_path):
    began, may_end = threading.Event(), threading.Event()
    with closing(Store(tmp_path / "some.db", (), "")) as store:
        waiting = asyncio.create_task(store.run(lambda _: (began.set(), may_end.wait(2))))
        await asyncio.to_thread(began.wait)
        waiting.cancel()
        await asyncio.gather(waiting, return_exceptions=True)
        assert store.is_busy
        may_end.set()
    assert not store.is_busy


async def test_draining_waits_for_work_that_begins_meanwhile():
    ledger, follow_ups = Ledger(Mock(), Mock()), []

    async def send():
        follow_ups.append(ledger.in_background(asyncio.sleep(0.05, "recorded")))

    ledger.in_background(send())
    await ledger.drain(2)

    assert follow_ups[0].result() == "recorded"


async def test_an_id_that_postgresql_cannot_take_is_not_looked_up():
    database = AsyncMock(**{"execute.side_effect": StoreError("CharacterNotInRepertoireError")})

    assert await TaskStore(database, Mock()).by_id("a\0") is None
