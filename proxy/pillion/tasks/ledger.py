"""The state of every task, and the only code that changes it.

Whoever reads a task in order to change it holds its fingerprint's lock. Under that lock a running task is in
flight; one that is not was cut off by a crash or a failed commit. A write is then unknown, and a read is run again.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pillion import clock
from pillion.clock import SteadyClock
from pillion.storage.files import StoreError
from pillion.storage.keys import DataKey
from pillion.tasks.holds import HoldContext
from pillion.tasks.store import TaskStore
from pillion.tasks.task import Reason, State, Task
from pillion.wire.values import replace

_READ_ATTEMPTS = 3
_LOOK_EVERY = 0.25  # for what ends by the clock, or in another sidecar
LEASE = 6

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Ledger:
    def __init__(self, store: TaskStore, key: DataKey) -> None:
        self.store = store
        self.key = key
        self.is_shared = store.database.is_shared
        self.observers: list[Callable[[Task], object]] = []  # told of each new task that is not yet sent
        self.is_stopping = False  # nobody waits for an approver any longer
        self._cautious_clock: SteadyClock | None = None
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._changes: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._in_flight: dict[str, asyncio.Task[Any] | None] = {}
        self._being_marked: set[str] = set()
        self._background: set[asyncio.Task[Any]] = set()

    @asynccontextmanager
    async def lock(self, *names: str) -> AsyncIterator[None]:
        """Locks a write against this sidecar's other calls, and then against the other sidecars of a fleet."""
        async with AsyncExitStack() as held:
            for name in (ordered := sorted(names)):
                await held.enter_async_context(self._locks.setdefault(name, asyncio.Lock()))
            async with self.store.database.excluding_others(ordered):
                yield

    def current(self, task: Task) -> Task:
        """Returns the task as it stands now, which the store may not say yet."""
        if task.state is State.RUNNING and task.id not in self._in_flight and (task.lease_until or 0) < clock.now():
            if task.is_read and task.attempts < _READ_ATTEMPTS:
                return replace(task, state=State.PENDING)
            state = State.FAILED if task.is_read else State.UNKNOWN
            return replace(task, state=state, reason=Reason.NO_ANSWER, ended=clock.now())
        if task.state is State.PENDING and (deadline := task.approve_by or task.keep_until) <= clock.now():
            return replace(task, state=State.CANCELED, reason=Reason.EXPIRED, ended=deadline)
        return replace(task, given=True) if task.id in self._being_marked else task

    @asynccontextmanager
    async def holding(self, task_id: str) -> AsyncIterator[Task | None]:
        """Yields the task, locked for a change."""
        if not (task := await self.store.by_id(task_id)):
            yield None
            return
        async with self.lock(task.fingerprint):
            task = await self.store.by_id(task_id)
            yield task and self.current(task)

    async def is_paused(self, task: Task) -> bool:
        write = await self.store.by_id(task.waits_for) if task.waits_for else None
        return bool(write and self.current(write).awaits_approval)

    async def until_ended(self, task: Task, within: float = math.inf, *, or_paused: bool = False) -> Task:
        deadline = time.monotonic() + within
        while True:
            changed = self._changes.setdefault(task.id, asyncio.Event())
            stored = await self.store.by_id(task.id)
            if not stored or self.current(stored).state is not stored.state:  # which only the lock can confirm
                async with self.holding(task.id) as held:
                    stored = held or replace(task, state=State.CANCELED, reason=Reason.EXPIRED)
            task = stored
            left = deadline - time.monotonic()
            if task.has_ended or left <= 0 or (self.is_stopping and task.awaits_approval):
                return task
            if or_paused and await self.is_paused(task):
                return task
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), min(left, _LOOK_EVERY))

    async def add(self, task: Task, call: bytes, context: HoldContext | None = None) -> None:
        """Keeps a task that is to be sent later."""
        await self.store.save(task, call=call, context=context)
        for tell in self.observers:
            tell(task)

    async def start(self, task: Task, call: bytes | None = None) -> Task:
        """Commits that the task is about to be sent. The caller holds the lock, and then makes an `Attempt`."""
        afresh: dict[str, Any] = {"reason": None, "status": None, "error": None, "given": False, "waits_for": None}
        afresh["lease_until"] = clock.now() + LEASE if self.is_shared else None
        running = replace(task, state=State.RUNNING, attempts=task.attempts + 1, sent=clock.now(), **afresh)
        await self.store.save(running, call=call)
        return running

    def mark_in_flight(self, task: Task) -> None:
        """Marks a task as being sent.

        Call it under `start`'s lock, before anything is awaited; `settle` must follow.
        """
        self._in_flight[task.id] = asyncio.current_task()

    async def renew_leases(self) -> None:
        if self._in_flight:
            await self.store.renew_leases(list(self._in_flight), clock.now() + LEASE)

    async def settle(self, ended: Task, response: bytes | None = None) -> None:
        try:
            async with self.lock(ended.fingerprint):
                stored = await self.store.by_id(ended.id) if ended.is_read else None
                if not stored or stored.reason is not Reason.WITHDRAWN:
                    await self.store.save(ended, response=response)
        except StoreError as error:
            logger.error("a task's outcome was not stored", extra={"task_id": ended.id, "cause": str(error)})
        finally:
            self._in_flight.pop(ended.id, None)
            self._wake(ended)

    async def pause(self, task: Task, write_id: str, journal: bytes) -> None:
        """Puts a running flow aside. A sweep takes it up again once its write has ended."""
        try:
            await self.store.keep_journal(task.id, journal)
            write = await self.store.by_id(write_id)
            task = replace(task, state=State.PENDING, waits_for=write_id, keep_until=(write or task).keep_until)
        finally:
            await self.settle(task)

    async def close(self, task: Task, state: State, reason: Reason, **changes: Any) -> Task:
        """Ends a read, or a write that is not running. The caller holds the lock."""
        closed = replace(task, state=state, reason=reason, status=None, given=False, ended=clock.now(), **changes)
        await self.store.save(closed)
        if runner := self._in_flight.get(task.id):
            runner.cancel()
        self._wake(task)
        return closed

    def _wake(self, task: Task) -> None:
        if changed := self._changes.pop(task.id, None):
            changed.set()

    def mark_delivered(self, task: Task) -> None:
        async def mark() -> None:
            with suppress(StoreError):  # then a repeat gets the same response once more, which harms nothing
                await self.store.mark_delivered(task)
            self._being_marked.discard(task.id)

        if not task.given:
            self._being_marked.add(task.id)
            self.in_background(mark())

    def in_background(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def sweep(self, record_end: Callable[[Task], Awaitable[None]]) -> list[Task]:
        """Writes down what time and crashes have ended. Returns the tasks that are free to be sent."""
        cleared = []
        for listed in await self.store.unfinished(clock.now()):
            if listed.id not in self._in_flight:
                async with self.holding(listed.id) as task:
                    if task and task.state is State.PENDING and not task.awaits_approval:
                        cleared.append(task)
                    elif task and task.reason in (Reason.EXPIRED, Reason.NO_ANSWER):
                        await record_end(task)
                        await self.store.save(task)
        self._cautious_clock = self._cautious_clock or SteadyClock(await self.store.last_activity())
        await self.store.forget_old(min(self._cautious_clock.now(), clock.now()))
        return cleared

    async def drain(self, within: float) -> None:
        """Waits also for what begins meanwhile, such as the recording of a streamed response."""
        deadline = time.monotonic() + within
        while self._background and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait(self._background, timeout=left)
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
