"""The state of every task, and the only code that changes it.

Whoever reads a task in order to change it holds its fingerprint's lock. Under that lock a running task has a
flight; one that has none lost it to a crash or a failed commit, and is unknown.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pillion.refusal import Refusal
from pillion.storage.files import StoreError
from pillion.storage.keys import DataKey
from pillion.tasks.store import TaskStore
from pillion.tasks.task import Reason, State, Task

Flight = asyncio.Future[Refusal | None]  # resolves when the task ends, with what broke it if anything did
T = TypeVar("T")

logger = logging.getLogger(__name__)


class Ledger:
    def __init__(self, store: TaskStore, key: DataKey) -> None:
        self.store = store
        self.key = key
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._flights: dict[str, Flight] = {}
        self._being_marked: set[str] = set()
        self._background: set[asyncio.Task[Any]] = set()

    def lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    def current(self, task: Task) -> Task:
        """The task as it stands now, which the store may not say yet."""
        if task.state is State.RUNNING and task.id not in self._flights:
            return replace(task, state=State.UNKNOWN, reason=Reason.NO_ANSWER, ended=time.time())
        if task.awaits_approval and task.approve_by and task.approve_by <= time.time():
            return replace(task, state=State.CANCELED, reason=Reason.EXPIRED, ended=task.approve_by)
        return replace(task, given=True) if task.id in self._being_marked else task

    @asynccontextmanager
    async def holding(self, task_id: str) -> AsyncIterator[Task | None]:
        """The task, locked for a change."""
        if not (task := await self.store.by_id(task_id)):
            yield None
            return
        async with self.lock(task.fingerprint):
            task = await self.store.by_id(task_id)
            yield task and self.current(task)

    async def start(self, task: Task, call: bytes | None = None) -> Task:
        """Commits that the write is about to be sent. The caller holds the lock, and must call `settle`."""
        running = replace(
            task,
            state=State.RUNNING,
            reason=None,
            status=None,
            given=False,
            attempts=task.attempts + 1,
            sent=time.time(),
        )
        await self.store.save(running, call=call)
        self._flights[task.id] = asyncio.get_running_loop().create_future()
        return running

    def flight(self, task: Task) -> Flight:
        return self._flights[task.id]

    async def settle(self, ended: Task, answer: bytes | None = None, failure: Refusal | None = None) -> None:
        try:
            async with self.lock(ended.fingerprint):
                await self.store.save(ended, answer=answer)
        except StoreError as error:
            logger.error("a write's outcome was not stored", extra={"task_id": ended.id, "cause": str(error)})
        finally:
            self._flights.pop(ended.id).set_result(failure)

    async def close(self, task: Task, state: State, reason: Reason, **changes: Any) -> Task:
        """Ends a task that is not running. The caller holds the lock."""
        closed = replace(task, state=state, reason=reason, status=None, given=False, ended=time.time(), **changes)
        await self.store.save(closed)
        return closed

    def mark_given(self, task: Task) -> None:
        async def mark() -> None:
            with suppress(StoreError):  # then a repeat gets the same answer once more, which harms nothing
                await self.store.mark_given(task)
            self._being_marked.discard(task.id)

        if not task.given:
            self._being_marked.add(task.id)
            self.in_background(mark())

    def in_background(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def sweep(self) -> list[Task]:
        """Writes down what time and crashes have ended. Returns the approved writes that are still to be sent."""
        approved = []
        for listed in await self.store.unfinished(time.time()):
            if listed.id not in self._flights:
                async with self.holding(listed.id) as task:
                    if task and task.state is State.PENDING:
                        approved.append(task)
                    elif task and task.reason in (Reason.EXPIRED, Reason.NO_ANSWER):
                        await self.store.save(task)
        await self.store.forget_old(time.time())
        return approved

    async def drain(self, within: float) -> None:
        if self._background:
            _, late = await asyncio.wait(self._background, timeout=within)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
