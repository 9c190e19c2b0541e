"""Puts edited rules in force, whole or not at all.

File events are only hints, since a watch goes deaf when its folder is replaced. What counts is the files' content,
which is compared on a timer too. It is loaded once no writer has a file open, and it has stopped changing or has been
changing for too long.
"""

import asyncio
import logging
import threading
import time
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge
from watchfiles import watch

from pillion.admin.context import RulesState
from pillion.audit.record import timestamp
from pillion.connectors.hub import Prepared
from pillion.fleet.rule_store import RuleStore
from pillion.loading.loader import Checks, Loaded, current_secrets, load_snapshot
from pillion.loading.sources import Snapshot, Sources
from pillion.pipeline import FlowsByTeam, Pipeline
from pillion.policy.config import NEED_A_RESTART
from pillion.policy.load import ConfigFile
from pillion.policy.policy import Policy
from pillion.policy.problems import InvalidFiles
from pillion.policy.secrets import Secrets
from pillion.state import SharedState

_LOOK_EVERY = 0.4
_STILL_FOR = 0.3  # a writer that pauses must not have its half-written file loaded

_REPORT_EVERY = 10
_LOOKS_AT_A_CHANGE = 2  # files that never stay still must not keep every edit out

Seen = tuple[Snapshot | str, Secrets]  # the files, or why they cannot be read; and the secrets

logger = logging.getLogger(__name__)


class Reloader:
    def __init__(
        self, sources: Sources, snapshot: Snapshot, first: Loaded, state: SharedState, registry: CollectorRegistry
    ) -> None:
        self.pipeline = Pipeline(first.policy, first.secrets, state, first.flows, self.current)
        self.state = RulesState(timestamp())
        self._sources, self._state, self._flows = sources, state, first.flows
        self._seen: Seen = snapshot, first.secrets
        self._number = 0  # in the rule store, of the last rules that loaded
        self._reported: tuple[object, float] = None, 0
        self._hint = asyncio.Event()
        self._reloads = Counter("pillion_rule_reloads", "Attempts to load edited rules.", ["result"], registry=registry)
        self._version = Gauge(
            "pillion_rules_info", "The version of the rules in force.", ["version"], registry=registry
        )
        failed = Gauge("pillion_rules_reload_failed", "1 while the files on disk cannot be loaded.", registry=registry)
        failed.set_function(lambda: bool(self.state.errors))
        restart = Gauge("pillion_restart_needed", "1 while a changed key waits for a restart.", registry=registry)
        restart.set_function(lambda: bool(self.state.restart_needed))
        for result in ("ok", "error"):
            self._reloads.labels(result)
        self._announce(snapshot, first)
        self._note({team: str(error) for team, error in first.errors.items()})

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

    async def follow(self, store: RuleStore) -> None:
        """Takes up a new version from the rule store, and tells the store which one is in force here."""
        if (newest := await store.newest(self._sources.stored)) is not self._sources.stored:
            self._sources.stored = newest
            self._hint.set()
        policy, (reported, at) = self.pipeline.policy, self._reported
        standing = policy.config.instance, self._number, policy.version, self.state.errors
        if standing != reported or time.monotonic() > at + _REPORT_EVERY:
            await store.report(*standing)
            self._reported = standing, time.monotonic()

    def _watch(self, loop: asyncio.AbstractEventLoop, stop: threading.Event) -> None:
        with suppress(OSError, RuntimeError):  # the timer serves alone where a folder is missing or inotify is spent
            paths = self._sources.path, self._sources.rules_folder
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
            return self._sources.snapshot(closed_only=True), secrets
        except InvalidFiles as invalid:
            return str(invalid), secrets

    async def _apply(self, seen: Seen) -> None:
        (snapshot, secrets), earlier, self._seen = seen, self._seen, seen
        errors = {"": snapshot} if isinstance(snapshot, str) else {}
        try:
            if secrets != earlier[1]:  # a token is revoked even while the rules on disk are broken
                prepared = await asyncio.to_thread(self._state.hub.prepare, self.pipeline.policy, secrets)
                await self._put_in_force(self.pipeline.policy, secrets, prepared, self._flows)
            if isinstance(snapshot, Snapshot) and (snapshot != earlier[0] or self.state.errors):
                errors = {team: str(error) for team, error in (await self._load(snapshot)).errors.items()}
        except InvalidFiles as invalid:
            errors = {"": str(invalid)}
        except Exception:
            logger.exception("the rules could not be loaded")
            errors = {"": "Pillion failed while loading these rules; its log says where"}
        self._note(errors)

    def _note(self, errors: dict[str, str]) -> None:
        self.state.errors = errors
        for team, error in errors.items():
            self._reloads.labels("error").inc()
            about = {"problems": error} | ({"team": team} if team else {})
            logger.error("the edit was refused; the last good rules stay in force", extra=about)

    async def _load(self, snapshot: Snapshot) -> Loaded:
        checks, running = Checks(self._state.hub, reads_secrets=True), self.pipeline.policy
        loaded = await asyncio.to_thread(load_snapshot, self._sources, snapshot, checks, running)
        await self._put_in_force(loaded.policy, loaded.secrets, checks.prepared, loaded.flows)
        self._seen = snapshot, loaded.secrets
        written = ConfigFile(self._sources.path, snapshot.config).config
        changed = (key for key in NEED_A_RESTART if getattr(written, key) != getattr(running.config, key))
        self.state.loaded_at, self.state.restart_needed = timestamp(), tuple(changed)
        self._reloads.labels("ok").inc()
        self._announce(snapshot, loaded)
        return loaded

    async def _put_in_force(self, policy: Policy, secrets: Secrets, prepared: Prepared, flows: FlowsByTeam) -> None:
        self.pipeline = await asyncio.to_thread(Pipeline, policy, secrets, self._state, flows, self.current)
        self._flows = flows
        self._state.hub.adopt(prepared._replace(secrets=secrets))

    def _announce(self, snapshot: Snapshot, loaded: Loaded) -> None:
        policy, self._number = loaded.policy, 0 if "" in loaded.errors else snapshot.stored
        try:
            self._sources.last_good.write(policy, 0 if loaded.errors else snapshot.stored)
        except OSError as error:
            logger.error("the rules in force could not be kept for a restart", extra={"cause": error.strerror})
        outlines = {
            policy.teams.get(team, policy).capabilities[name].full_name: flow.outline()
            for team, flows in loaded.flows.items()
            for name, flow in flows.items()
        }
        self._state.archive.add(policy, outlines)
        self._version.clear()
        self._version.labels(policy.version).set(1)
        capabilities = sum(len(each.capabilities) for each in policy.with_teams)
        logger.info("rules are in force", extra={"version": policy.version, "capabilities": capabilities})
        for warning in loaded.warnings:
            logger.warning(str(warning))
        if self.state.restart_needed:
            logger.warning("changed keys of the config need a restart", extra={"keys": self.state.restart_needed})
