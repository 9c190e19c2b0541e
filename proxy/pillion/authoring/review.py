"""What an operator sees before an edit is published: its diff, its checks, its tests, and what it would change."""

import asyncio
import dataclasses
import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pillion.audit.search import Search, newest
from pillion.authoring.edits import Edit, applied, conflicts, patch_between
from pillion.authoring.workspace import Workspace
from pillion.connectors import mounting
from pillion.connectors.hub import Hub
from pillion.drafts.recorded import agents_calls
from pillion.drafts.replay import replay
from pillion.loading.loader import Checks
from pillion.policy import lint
from pillion.policy.files import File
from pillion.policy.policy import Policy
from pillion.policy.problems import InvalidFiles, Problem
from pillion.storage.paging import Query

_CALLS_REPLAYED = 2000


@dataclass
class Review:
    files: tuple[File, ...] = ()
    policy: Policy | None = None  # the central one, if the edits load
    diff: str = ""
    conflicts: list[dict[str, Any]] = field(default_factory=list)
    problems: Sequence[Problem] = ()
    warnings: Sequence[Problem] = ()
    tests: int = 0
    read_only: str | None = None

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.diff.encode()).hexdigest()

    def view(self) -> dict[str, Any]:
        found = {"problems": self.problems, "warnings": self.warnings}
        return {
            "diff": self.diff,
            "digest": self.digest,
            "conflicts": self.conflicts,
            **{key: [{"place": str(place), "message": text} for place, text in each] for key, each in found.items()},
            "tests_passed": self.tests,
            "read_only": self.read_only,
        }


def reviewed(workspace: Workspace, edits: Sequence[Edit], hub: Hub) -> Review:
    """Applies and checks the edits. This blocks, and writes nothing."""
    review, checks = Review(), Checks(hub, reads_secrets=True)
    try:
        review.conflicts = conflicts(workspace.files, edits)
        review.files = applied(workspace.files, edits, workspace.file_for_new_entries)
        review.diff, review.read_only = (
            patch_between(workspace.files, review.files),
            workspace.why_read_only(review.files),
        )
        review.policy = workspace.load(review.files, checks).policy
    except InvalidFiles as invalid:
        review.problems = invalid.problems
        return review
    own = dataclasses.replace(review.policy.teams.get(workspace.team, review.policy), teams={})
    review.tests, review.warnings = (
        len(own.tests),
        [*lint.warnings(own), *mounting.poor_descriptions(own, checks.prepared.slots)],
    )
    return review


async def replayed(workspace: Workspace, policy: Policy, records: Query) -> dict[str, Any]:
    """Judges the latest calls by the rules in force and by the edited ones, and counts the differences."""
    before = workspace.running
    agents = {name for each in (before, policy) for name in each.teams.get(workspace.team, each).agents}
    found = await newest(records, Search(within=tuple(agents)), _CALLS_REPLAYED)

    def compare() -> dict[str, Any]:
        calls, changes, unjudged = list(agents_calls(before, reversed(found))), Counter[tuple[str, ...]](), 0
        for old, new in zip(replay(before, calls), replay(policy, calls), strict=True):
            call = new.call
            if not new.verdict:
                unjudged += 1
            elif new.verdict != (was := old.verdict or call.verdict):
                what = call.record["capability"] or (call.url.host if call.url else call.words[1])
                changes[call.agent, what, was, new.verdict] += 1
        keys = "agent", "call", "was", "now", "times"
        changed = [dict(zip(keys, (*each, times), strict=True)) for each, times in changes.most_common()]
        return {"calls": len(calls), "cannot_judge": unjudged, "changed": changed}

    return await asyncio.to_thread(compare)
