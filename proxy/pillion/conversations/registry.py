"""Loads and changes conversations, with the recent ones cached in memory.

A change is committed before it shows in memory. In a fleet, each use first reads what other sidecars have added.
"""

import asyncio
import hashlib
import json
import os
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from weakref import WeakValueDictionary

from pillion.clock import SteadyClock
from pillion.conversations.state import Change, Conversation, Summary
from pillion.conversations.store import ConversationStore, Head
from pillion.core.caller import ConversationId, Principal
from pillion.core.refusal import Code, Refusal
from pillion.policy.config import ConversationLimits
from pillion.storage.files import StoreError

MAX_CACHED, MAX_CACHED_BYTES = 2048, 8 * 1024**2
_SLACK = 64 * 1024  # how far entries may outgrow twice their snapshot before they are replaced by it
_SWEEP_EVERY = 60


@lru_cache(maxsize=1024)
def _id(agent: str, subject: str, conversation: ConversationId) -> str:
    # The hash has no key, or rotating the key would make every conversation a new and clean one.
    return hashlib.sha256(json.dumps([agent, subject, *conversation]).encode()).hexdigest()[:32]


def id_of(principal: Principal) -> str:
    return _id(principal.agent, principal.subject, principal.conversation)


@dataclass
class _Cached:
    head: Head | None = None
    state: Conversation = field(default_factory=Conversation)
    counted_size: int = 0


class Conversations:
    def __init__(self, store: ConversationStore, stored_form: Callable[[str], str | None], *, is_shared: bool) -> None:
        self.store, self.limits = store, ConversationLimits()
        self._stored_form, self._is_shared = stored_form, is_shared
        self._cache: OrderedDict[str, _Cached] = OrderedDict()
        self._cached_bytes = 0
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._touched: OrderedDict[str, float] = OrderedDict()
        self._clock: SteadyClock | None = None
        self._counts = Counter[str]()  # by agent
        self._written_since_sweep, self._next_sweep = 0, 0.0

    async def now(self) -> float:
        """Returns a time that does not follow a jump of the clock at once, since that would end every conversation."""
        self._clock = self._clock or SteadyClock(await self.store.last_activity())
        return self._clock.now()

    async def active_since(self) -> float:
        """Returns the time before which a stored `active` means that the conversation has ended."""
        return await self.now() - self.limits.idle - self._touch_every

    async def state_of(self, conversation: str) -> Conversation:
        if (cached := self._cache.get(conversation)) and not self._is_shared and await self._is_current(cached):
            self._cache.move_to_end(conversation)
            return cached.state
        async with self._lock(conversation):
            return (await self._refreshed(conversation)).state

    async def add(self, principal: Principal, change: Change) -> list[str]:
        """Commits what a change adds to a principal's conversation, and returns the labels that are new to it.

        Raises `StoreError`.
        """
        if not change:
            return []
        state = await self.state_of(conversation := id_of(principal))
        news, summary = state.news_in(change)
        if news or summary != state.summary:
            await asyncio.shield(self._add(conversation, principal, change))  # half a commit must not stand
        return list(news.labels)

    def is_due_a_touch(self, principal: Principal) -> bool:
        conversation, now = id_of(principal), time.monotonic()
        if now - self._touched.get(conversation, -self._touch_every) < self._touch_every:
            return False
        self._touched[conversation] = now
        self._touched.move_to_end(conversation)
        if len(self._touched) > MAX_CACHED:
            self._touched.popitem(last=False)
        return True

    async def touch(self, principal: Principal) -> None:
        """Notes that a conversation is in use, if it has any state."""
        try:
            async with self._lock(conversation := id_of(principal)):
                now, since = await self.now(), await self.active_since()
                await self.store.touch(conversation, now, since)
                if (cached := self._cache.get(conversation)) and cached.head and cached.head.active >= since:
                    cached.head = replace(cached.head, active=now)
        except StoreError:  # the next call tries again
            self._touched.pop(conversation, None)

    async def end(self, conversation: str) -> None:
        async with self._changing(conversation):
            await self.store.delete(conversation)
            self._evict(conversation)

    async def sweep(self) -> None:
        """Deletes conversations that have ended, and keeps the rest within the total size."""
        if time.monotonic() < self._next_sweep and self._written_since_sweep < self.limits.max_size / 16:
            return
        self._written_since_sweep, self._next_sweep = 0, time.monotonic() + min(_SWEEP_EVERY, self.limits.idle)
        while await self.store.delete_idle(await self.active_since()):
            pass
        totals = await self.store.totals()
        self._counts = Counter({agent: count for agent, count, _ in totals})
        excess = sum(size for _, _, size in totals) - self.limits.max_size
        while excess > 0 and (oldest := await self.store.least_active_with_entries()):
            for head in oldest:
                if excess > 0:
                    await self._keep_only_the_summary(head.id)
                    excess -= head.size

    @property
    def _touch_every(self) -> float:
        return min(self.limits.idle / 16, 600)

    def _lock(self, conversation: str) -> asyncio.Lock:
        return self._locks.setdefault(conversation, asyncio.Lock())

    @asynccontextmanager
    async def _changing(self, conversation: str) -> AsyncIterator[_Cached]:
        async with self._lock(conversation):
            try:
                async with self.store.locked(conversation):
                    yield await self._refreshed(conversation)
            except BaseException:  # the commit may or may not have happened
                self._evict(conversation)
                raise

    async def _add(self, conversation: str, principal: Principal, change: Change) -> None:
        async with self._changing(conversation) as cached:
            news, summary = cached.state.news_in(change)
            head, entry = cached.head or await self._new_head(principal), self.store.sealed(news, conversation)
            head = replace(
                head, active=await self.now(), version=head.version + 1, size=head.size + len(entry), summary=summary
            )
            await self.store.write(head, entry, replacing=not cached.head)
            cached.head = head
            cached.state.apply(news, summary)
            if head.size > 2 * cached.state.size + _SLACK:
                await self._replace_entries(cached, self.store.sealed(cached.state.snapshot(), conversation), summary)
            self._written_since_sweep += len(entry)
            self._keep(conversation, cached)

    async def _new_head(self, principal: Principal) -> Head:
        if self._counts[principal.agent] >= self.limits.max_count:
            detail = (
                f"Nothing was sent: {principal.agent} has {self.limits.max_count:,} open conversations "
                "(conversations.max_count), and Pillion does not forget their labels to make room. Report it."
            )
            raise Refusal(Code.OVERLOADED, detail, retry_after=300)
        self._counts[principal.agent] += 1
        name, user, now = (
            self._stored_form(principal.conversation.name),
            self._stored_form(principal.user_id),
            await self.now(),
        )
        return Head(id_of(principal), principal.agent, name, user, now, now, os.urandom(8).hex())

    async def _replace_entries(self, cached: _Cached, entry: bytes, summary: Summary) -> None:
        assert cached.head
        cached.head = replace(cached.head, generation=os.urandom(8).hex(), size=len(entry), summary=summary)
        await self.store.write(cached.head, entry, replacing=True)

    async def _keep_only_the_summary(self, conversation: str) -> None:
        async with self._changing(conversation) as cached:
            if cached.head:
                await self._replace_entries(cached, b"", replace(cached.state.summary, has_lost_writes=True))
            else:
                await self.store.delete(conversation)
            self._evict(conversation)

    async def _is_current(self, cached: _Cached) -> bool:
        return not cached.head or cached.head.active >= await self.active_since()

    async def _refreshed(self, conversation: str) -> _Cached:
        """Brings the cached state up to date. The caller holds the conversation's lock."""
        cached = self._cache.get(conversation)
        if cached and not self._is_shared and await self._is_current(cached):
            return cached
        known = cached.head if cached else None
        head, entries = await self.store.read(conversation, known)
        if not head or head.active < await self.active_since():
            return self._keep(conversation, _Cached())
        if not (cached and known and known.generation == head.generation):
            cached = _Cached()
        has_lost_writes = head.summary.has_lost_writes or cached.state.summary.has_lost_writes or None in entries
        summary = replace(head.summary, has_lost_writes=has_lost_writes)
        for entry in entries or [Change()]:
            cached.state.apply(entry or Change(), summary)
        cached.head = head
        return self._keep(conversation, cached)

    def _keep(self, conversation: str, cached: _Cached) -> _Cached:
        self._evict(conversation)
        self._cache[conversation], cached.counted_size = cached, cached.state.size
        self._cached_bytes += cached.counted_size
        while len(self._cache) > 1 and (len(self._cache) > MAX_CACHED or self._cached_bytes > MAX_CACHED_BYTES):
            self._evict(next(iter(self._cache)))
        return cached

    def _evict(self, conversation: str) -> None:
        if cached := self._cache.pop(conversation, None):
            self._cached_bytes -= cached.counted_size
