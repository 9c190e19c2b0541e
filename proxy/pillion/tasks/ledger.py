"""The state of every task, and the only code that changes it.

Whoever reads a task in order to change it holds its fingerprint's lock. Under that lock a running task is in
flight; one that is not was cut off by a crash or a failed commit. A write is then unknown, and a read is run again.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pillion.storage.files import StoreError
from pillion.storage.keys import DataKey
from pillion.tasks.store import TaskStore
from pillion.tasks.task import Reason, State, Task

_READ_ATTEMPTS = 3
_LOOK_EVERY = 1.0  # for what ends by the clock

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Ledger:
    def __init__(self, store: TaskStore, key: DataKey) -> None:
        self.store = store
        self.key = key
        self.observers: list[Callable[[Task], object]] = []  # told of each new task that is not yet sent
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._changes: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._in_flight: dict[str, asyncio.Task[Any] | None] = {}
        self._being_marked: set[str] = set()
        self._background: set[asyncio.Task[Any]] = set()

    def lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    def current(self, task: Task) -> Task:
        """The task as it stands now, which the store may not say yet."""
        if task.state is State.RUNNING and task.id not in self._in_flight and (task.lease_until or 0) < time.time():
            if task.is_read and task.attempts < _READ_ATTEMPTS:
                return replace(task, state=State.PENDING)
            state = State.FAILED if task.is_read else State.UNKNOWN
            return replace(task, state=state, reason=Reason.NO_ANSWER, ended=time.time())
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

    async def until_ended(self, task: Task, within: float = math.inf) -> Task:
        deadline = time.monotonic() + within
        while True:
            changed = self._changes.setdefault(task.id, asyncio.Event())
            async with self.holding(task.id) as held:
                task = held or replace(task, state=State.CANCELED, reason=Reason.EXPIRED)
            if task.has_ended or (left := deadline - time.monotonic()) <= 0:
                return task
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), min(left, _LOOK_EVERY))

    async def add(self, task: Task, call: bytes) -> None:
        """Keeps a task that is to be sent later."""
        await self.store.save(task, call=call)
        for tell in self.observers:
            tell(task)

    async def start(self, task: Task, call: bytes | None = None) -> Task:
        """Commits that the task is about to be sent. The caller holds the lock, and must call `settle`."""
        afresh: dict[str, Any] = {"reason": None, "status": None, "error": None, "given": False}
        running = replace(task, state=State.RUNNING, attempts=task.attempts + 1, sent=time.time(), **afresh)
        await self.store.save(running, call=call)
        self._in_flight[task.id] = asyncio.current_task()
        return running

    async def settle(self, ended: Task, answer: bytes | None = None) -> None:
        try:
            async with self.lock(ended.fingerprint):
                stored = await self.store.by_id(ended.id) if ended.is_read else None
                if not stored or stored.reason is not Reason.WITHDRAWN:
                    await self.store.save(ended, answer=answer)
        except StoreError as error:
            logger.error("a task's outcome was not stored", extra={"task_id": ended.id, "cause": str(error)})
        finally:
            del self._in_flight[ended.id]
            self._wake(ended)

    async def close(self, task: Task, state: State, reason: Reason, **changes: Any) -> Task:
        """Ends a read, or a write that is not running. The caller holds the lock."""
        closed = replace(task, state=state, reason=reason, status=None, given=False, ended=time.time(), **changes)
        await self.store.save(closed)
        if runner := self._in_flight.get(task.id):
            runner.cancel()
        self._wake(task)
        return closed

    def _wake(self, task: Task) -> None:
        if changed := self._changes.pop(task.id, None):
            changed.set()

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
        """Writes down what time and crashes have ended. Returns the tasks that are free to be sent."""
        cleared = []
        for listed in await self.store.unfinished(time.time()):
            if listed.id not in self._in_flight:
                async with self.holding(listed.id) as task:
                    if task and task.state is State.PENDING and not task.awaits_approval:
                        cleared.append(task)
                    elif task and task.reason in (Reason.EXPIRED, Reason.NO_ANSWER):
                        await self.store.save(task)
        await self.store.forget_old(time.time())
        return cleared

    async def drain(self, within: float) -> None:
        if self._background:
            _, late = await asyncio.wait(self._background, timeout=within)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
