"""Keeps each version of the rules for as long as audit's records, so that a record can show its rule as it stood."""

import asyncio
import hashlib
import json
import re
import zlib
from collections.abc import Mapping
from itertools import takewhile
from textwrap import dedent
from typing import Any, NamedTuple

from pillion import clock
from pillion.policy.policy import Policy
from pillion.storage.database import Database

_DIGEST = re.compile(r"\b[0-9a-fA-F]{64}\b")  # a token's digest would help to guess the token
_LONGEST_RULE = 20_000
_RENEWED_EVERY = 3600
_KEEP = "INSERT INTO rule_versions VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET in_force = excluded.in_force"

Outlines = Mapping[str, list[dict[str, Any]]]


class RuleVersion(NamedTuple):
    files: Mapping[str, str]
    places: list[str]  # of the entries that can decide a call
    flows: Outlines

    @classmethod
    def of(cls, policy: Policy, flows: Outlines) -> "RuleVersion":
        files, places = dict[str, str](), list[str]()
        for part in policy.with_teams:
            entries = *part.capabilities.values(), *part.deny, *part.passthrough, *part.agents.values()
            files |= {each.name: _DIGEST.sub("…", each.content.decode("utf-8-sig", "replace")) for each in part.files}
            places += [str(each.place) for each in entries]
        return cls(files, places, flows)

    def text_at(self, place: str) -> str | None:
        if place not in self.places:
            return None
        file, _, line = place.rpartition(":")
        first, *rest = self.files[file].splitlines()[int(line) - 1 :] or [""]
        indent = len(first) - len(first.lstrip())
        below = takewhile(lambda each: not each[: indent + 1].strip(), rest)
        return dedent("\n".join([first, *below])).strip()[:_LONGEST_RULE]


class RuleArchive:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute
        self._unsaved: dict[str, RuleVersion] = {}
        self._latest: dict[str, RuleVersion] = {}
        self._renew_at = 0.0

    def add(self, policy: Policy, flows: Outlines) -> None:
        self._latest = {policy.version: RuleVersion.of(policy, flows)}
        self._unsaved |= self._latest

    async def upkeep(self, max_age: float) -> None:
        """Stores the versions that are new, and forgets those that no record can name any more."""
        if is_due := self._renew_at < (now := clock.now()):
            self._unsaved |= self._latest
        for version, rules in list(self._unsaved.items()):
            content = await asyncio.to_thread(zlib.compress, json.dumps(rules).encode())
            await self._execute(_KEEP, (hashlib.sha256(content).hexdigest(), version, now, content))
            del self._unsaved[version]
        if is_due:
            await self._execute("DELETE FROM rule_versions WHERE in_force < ?", [now - max_age - _RENEWED_EVERY])
            self._renew_at = now + _RENEWED_EVERY

    async def find(self, version: str) -> list[RuleVersion]:
        """Returns what a version stood for. Files that were only renamed keep their version, so it may be several."""
        known = [each[version] for each in (self._latest, self._unsaved) if version in each]
        rows = await self._execute("SELECT content FROM rule_versions WHERE version = ?", [version])
        return known + [RuleVersion(*json.loads(zlib.decompress(content))) for (content,) in rows]
