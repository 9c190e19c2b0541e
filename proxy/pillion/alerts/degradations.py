"""Agents that may do less for a time.

An agent has one entry for what operators decided, and one for each alert. An operator's decision replaces all earlier
entries; an alert only adds to them. Of two versions of an entry the later holds, so sidecars can pool theirs.
"""

import asyncio
import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pillion import clock
from pillion.core.call import Call
from pillion.core.refusal import Code, Refusal
from pillion.policy.alerts import Level
from pillion.storage.files import StoreError, write_atomically

_FORMAT = 1
_SAYS = {Level.READ_ONLY: "may only read", Level.BLOCK: "is blocked"}


class Degradation(NamedTuple):
    at: float
    until: float  # of a restoration, 0
    to: str
    qps: float
    by: str


def _mildness(entry: Degradation) -> tuple[float, ...]:
    return -list(Level).index(Level(entry.to)), entry.qps * (entry.to == Level.THROTTLE), -entry.until


class Degradations:
    def __init__(self, data: Path) -> None:
        self.entries: dict[str, Degradation] = {}
        self.by_agent: dict[str, list[Degradation]] = {}  # those that may be in force, the strictest first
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
        return next(self._in_force(agent), None)

    def _in_force(self, agent: str) -> Iterator[Degradation]:
        return (entry for entry in self.by_agent.get(agent, ()) if entry.until > clock.now())

    def is_at_least(self, agent: str, level: Level) -> bool:
        return bool((entry := self.of(agent)) and list(Level).index(Level(entry.to)) >= list(Level).index(level))

    def refuse_if(self, agent: str, level: Level) -> None:
        if self.is_at_least(agent, level) and (entry := self.of(agent)):
            minutes = (entry.until - clock.now()) / 60
            standing = f"{agent} {_SAYS[Level(entry.to)]} for the next {minutes:.0f} min"
            detail = f"Nothing was sent: {standing}. Stop, and report this."
            raise Refusal(Code.AGENT_DEGRADED, detail)

    def admit(self, call: Call, agent: str) -> None:
        if not (entry := self.of(agent)):
            return
        self.refuse_if(agent, Level.READ_ONLY if call.operation.is_two_way else Level.BLOCK)
        entry = next((each for each in self._in_force(agent) if each.to == Level.THROTTLE), None)
        if entry and not call.is_internal:
            if (wait := self._next_call.get(agent, 0) - time.monotonic()) > 0:
                call.audit.notes["throttled"] = True
                detail = f"{agent} is throttled to {entry.qps:g} call(s) a second. Wait {wait:.1f} s."
                raise Refusal(Code.RATE_LIMITED, detail, retry_after=wait)
            self._next_call[agent] = time.monotonic() + 1 / entry.qps

    async def impose(self, agent: str, to: Level, seconds: float, qps: float, by: str) -> None:
        latest = max((each.at for key, each in self.entries.items() if key.partition("\n")[0] == agent), default=0)
        now, key = clock.now(), f"{agent}\n{by}" if by.startswith("alert:") else agent
        await self.merge({key: Degradation(max(now, latest + 0.001), seconds and now + seconds, to.value, qps, by)})

    async def lift(self, agent: str, by: str) -> None:
        await self.impose(agent, Level.THROTTLE, 0, 1, by)

    async def merge(self, entries: Mapping[str, Degradation]) -> None:
        """Adds agents' statuses to the known ones. They take effect at once, even if they cannot be stored."""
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
        if newer:
            self.by_agent = {}
            for key, each in sorted(self.entries.items(), key=lambda pair: _mildness(pair[1])):
                agent = key.partition("\n")[0]
                if each.until > clock.now() and each.at >= self.entries.get(agent, each).at:
                    self.by_agent.setdefault(agent, []).append(each)
        return bool(newer)
