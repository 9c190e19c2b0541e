"""Agents that may do less for a time. Of two entries for an agent the later holds, so sidecars can pool theirs."""

import asyncio
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pillion.call import Call, Vouched
from pillion.policy.alerts import Level
from pillion.refusal import Code, Refusal
from pillion.storage.files import StoreError, write_atomically

_FORMAT = 1
_SAYS = {Level.READ_ONLY: "may only read", Level.BLOCK: "is blocked"}


class Degradation(NamedTuple):
    at: float
    until: float  # of a restoration, 0
    to: str
    qps: float
    by: str


class Degradations:
    def __init__(self, data: Path) -> None:
        self.entries: dict[str, Degradation] = {}
        self.by_agent: dict[str, Degradation] = {}  # those that may be in force
        self._path = data / "degradations.json"
        self._next_call: dict[str, float] = {}
        self._saving = asyncio.Lock()
        if self._path.exists():
            try:
                stored = json.loads(self._path.read_bytes())
                if stored["version"] != _FORMAT:
                    raise StoreError(f"{self._path} was written by a newer Pillion; upgrade")
                self._take({agent: Degradation(**entry) for agent, entry in stored["agents"].items()})
            except (ValueError, LookupError, TypeError):
                raise StoreError(f"{self._path} is damaged; removing it restores every agent") from None

    def of(self, agent: str) -> Degradation | None:
        entry = self.by_agent.get(agent)
        return entry if entry and entry.until > time.time() else None

    def is_at_least(self, agent: str, level: Level) -> bool:
        return bool((entry := self.of(agent)) and list(Level).index(Level(entry.to)) >= list(Level).index(level))

    def refuse_if(self, agent: str, level: Level) -> None:
        if self.is_at_least(agent, level) and (entry := self.of(agent)):
            minutes = (entry.until - time.time()) / 60
            standing = f"{agent} {_SAYS[Level(entry.to)]} for the next {minutes:.0f} min"
            detail = f"Nothing was sent: {standing}. Stop, and report this."
            raise Refusal(Code.AGENT_DEGRADED, detail)

    def admit(self, call: Call, agent: str) -> None:
        if not (entry := self.of(agent)):
            return
        is_opaque = call.method == "CONNECT" or call.messages  # nobody can tell that it only reads
        self.refuse_if(agent, Level.READ_ONLY if is_opaque else Level.BLOCK)
        if entry.to == Level.THROTTLE and not isinstance(call.caller, Vouched):
            if (wait := self._next_call.get(agent, 0) - time.monotonic()) > 0:
                call.trail.notes["throttled"] = True
                detail = f"{agent} is throttled to {entry.qps:g} call(s) a second. Wait {wait:.1f} s."
                raise Refusal(Code.RATE_LIMITED, detail, retry_after=wait)
            self._next_call[agent] = time.monotonic() + 1 / entry.qps

    async def impose(self, agent: str, to: Level, seconds: float, qps: float, by: str) -> None:
        now = max(time.time(), self.entries[agent].at + 0.001 if agent in self.entries else 0)
        await self.merge({agent: Degradation(now, seconds and now + seconds, to.value, qps, by)})

    async def lift(self, agent: str, by: str) -> None:
        await self.impose(agent, Level.THROTTLE, 0, 1, by)

    async def merge(self, entries: Mapping[str, Degradation]) -> None:
        """They are in force at once, even if they cannot be stored."""
        if self._take(entries):
            async with self._saving:
                content = {
                    "version": _FORMAT,
                    "agents": {agent: each._asdict() for agent, each in self.entries.items()},
                }
                try:
                    await asyncio.to_thread(write_atomically, self._path, json.dumps(content).encode())
                except OSError as error:
                    raise StoreError(f"{self._path.name}: {error.strerror}") from None

    def _take(self, entries: Mapping[str, Degradation]) -> bool:
        newer = {
            agent: each for agent, each in entries.items() if agent not in self.entries or each > self.entries[agent]
        }
        self.entries |= newer
        self.by_agent = {agent: each for agent, each in self.entries.items() if each.until > time.time()}
        return bool(newer)
