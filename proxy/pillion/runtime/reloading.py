"""Puts edited rules in force, whole or not at all.

File events are only hints, since a watch goes deaf when its folder is replaced. What counts is the files' content,
which is compared on a timer too. It is loaded once no writer has a file open, and it has stopped changing or has been
changing for too long.
"""

import asyncio
import logging
import threading
from collections.abc import Mapping
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge
from watchfiles import watch

from pillion.admin.context import RulesState
from pillion.audit.record import timestamp
from pillion.pipeline import Pipeline, RunFlow
from pillion.policy.policy import Policy
from pillion.policy.problems import InvalidFiles
from pillion.policy.secrets import Secrets
from pillion.runtime.loading import Files, Loaded, Snapshot, current_secrets
from pillion.state import SharedState

_LOOK_EVERY = 0.4
_STILL_FOR = 0.3  # a writer that pauses must not have its half-written file loaded

_LOOKS_AT_A_CHANGE = 2  # files that never stay still must not keep every edit out

Seen = tuple[Snapshot | str, Secrets]  # the files, or why they cannot be read; and the secrets

logger = logging.getLogger(__name__)


class Reloader:
    def __init__(
        self, files: Files, snapshot: Snapshot, first: Loaded, state: SharedState, registry: CollectorRegistry
    ) -> None:
        state.hub.adopt(state.hub.prepare(first.policy, first.secrets))
        self.pipeline = Pipeline(first.policy, first.secrets, state, first.flows, self.current)
        self.state = RulesState(timestamp())
        self._files = files
        self._state = state
        self._seen: Seen = snapshot, first.secrets
        self._hint = asyncio.Event()
        self._reloads = Counter("pillion_rule_reloads", "Attempts to load edited rules.", ["result"], registry=registry)
        self._version = Gauge(
            "pillion_rules_info", "The version of the rules in force.", ["version"], registry=registry
        )
        failed = Gauge("pillion_rules_reload_failed", "1 while the files on disk cannot be loaded.", registry=registry)
        failed.set_function(lambda: bool(self.state.error))
        restart = Gauge("pillion_restart_needed", "1 while a changed key waits for a restart.", registry=registry)
        restart.set_function(lambda: bool(self.state.restart_needed))
        for result in ("ok", "error"):
            self._reloads.labels(result)
        self._announce(first)

    def current(self) -> Pipeline:
        return self.pipeline

    async def run(self) -> None:
        while True:
            stop_watching = threading.Event()
            threading.Thread(target=self._watch, args=(asyncio.get_running_loop(), stop_watching)).start()
            try:
                seen = await self._next_change()
            finally:
                stop_watching.set()
            await self._apply(seen)

    def _watch(self, loop: asyncio.AbstractEventLoop, stop: threading.Event) -> None:
        with suppress(OSError, RuntimeError):  # the timer serves alone where a folder is missing or inotify is spent
            paths = self._files.path, self._files.rules_folder
            for _ in watch(*paths, watch_filter=None, debounce=100, stop_event=stop):
                loop.call_soon_threadsafe(self._hint.set)

    async def _next_change(self) -> Seen:
        while (seen := await asyncio.to_thread(self._look)) == self._seen:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._hint.wait(), _LOOK_EVERY)
            self._hint.clear()
        for _ in range(_LOOKS_AT_A_CHANGE):
            await asyncio.sleep(_STILL_FOR)
            earlier, seen = seen, await asyncio.to_thread(self._look)
            if seen == earlier:
                break
        return seen

    def _look(self) -> Seen:
        secrets = current_secrets(self.pipeline.policy)
        try:
            return self._files.snapshot(), secrets
        except InvalidFiles as invalid:
            return str(invalid), secrets

    async def _apply(self, seen: Seen) -> None:
        (snapshot, secrets), earlier, self._seen = seen, self._seen, seen
        error = snapshot if isinstance(snapshot, str) else None
        try:
            if secrets != earlier[1]:  # a token is revoked even while the rules on disk are broken
                await self._put_in_force(self.pipeline.policy, secrets, self.pipeline.flows)
            if isinstance(snapshot, Snapshot) and (snapshot != earlier[0] or self.state.error):
                await self._load(snapshot)
        except InvalidFiles as invalid:
            error = str(invalid)
        except Exception:
            logger.exception("the rules could not be loaded")
            error = "Pillion failed while loading these rules; its log says where"
        self.state.error = error
        if error:
            self._reloads.labels("error").inc()
            logger.error("the edit was refused; the last good rules stay in force", extra={"problems": error})

    async def _load(self, snapshot: Snapshot) -> None:
        loaded = await asyncio.to_thread(self._files.load, snapshot, self.pipeline.policy.config)
        await self._put_in_force(loaded.policy, loaded.secrets, loaded.flows)
        self._seen = snapshot, loaded.secrets
        self.state.loaded_at, self.state.restart_needed = timestamp(), loaded.restart_needed
        self._reloads.labels("ok").inc()
        self._announce(loaded)

    async def _put_in_force(self, policy: Policy, secrets: Secrets, flows: Mapping[str, RunFlow]) -> None:
        prepared = await asyncio.to_thread(self._state.hub.prepare, policy, secrets)
        self.pipeline = await asyncio.to_thread(Pipeline, policy, secrets, self._state, flows, self.current)
        self._state.hub.adopt(prepared)

    def _announce(self, loaded: Loaded) -> None:
        policy = loaded.policy
        self._state.archive.add(policy, {name: flow.outline() for name, flow in loaded.flows.items()})
        self._version.clear()
        self._version.labels(policy.version).set(1)
        logger.info("rules are in force", extra={"version": policy.version, "capabilities": len(policy.capabilities)})
        for warning in loaded.warnings:
            logger.warning(str(warning))
        if loaded.restart_needed:
            logger.warning("changed keys of the config need a restart", extra={"keys": loaded.restart_needed})
