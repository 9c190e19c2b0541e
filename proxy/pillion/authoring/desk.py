"""What the routes for editing share: who may do what, and whose rules they mean."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from starlette.requests import Request

from pillion.admin.access import Denied, operator_of, require_role
from pillion.admin.context import Context
from pillion.admin.inputs import Input
from pillion.authoring.edits import Edit
from pillion.authoring.review import Review, reviewed
from pillion.authoring.workspace import Workspace
from pillion.core.call import AuditDraft
from pillion.fleet.rule_store import RuleStore
from pillion.policy.rules import Operator

T = TypeVar("T")
EDITOR, PUBLISHER = "editor", "publisher"


class OfATeam(Input):
    team: str = ""


@dataclass(frozen=True)
class Desk:
    context: Context
    config_path: Path
    rule_store: RuleStore | None
    _loading: asyncio.Lock = field(default_factory=asyncio.Lock)  # one at a time, so that calls keep the processor

    async def operator(self, request: Request, roles: Collection[str] = ()) -> Operator:
        operator = await operator_of(request, self.context.current())
        if roles:
            require_role(operator, roles)
        return operator

    def team_of(self, operator: Operator, asked: str) -> str:
        """Returns the team whose rules a request means. A team's operator can mean no other."""
        team = asked or operator.team
        if operator.team not in ("", team) or (team and team not in self.context.current().teams):
            raise Denied(404, "not_found", "There is no such team.")
        return team

    async def workspace(self, team: str) -> Workspace:
        return await Workspace.open(team, self.config_path, self.context.current().policy, self.rule_store)

    async def in_turn(self, work: Callable[[], T]) -> T:
        async with self._loading:
            return await asyncio.to_thread(work)

    async def review(self, team: str, edits: Sequence[Edit]) -> tuple[Workspace, Review]:
        workspace = await self.workspace(team)
        return workspace, await self.in_turn(partial(reviewed, workspace, edits, self.context.current().hub))

    async def audit(self, operator: Operator, action: str, note: str, *, allowed: bool = True, **notes: object) -> None:
        about = AuditDraft(notes={name: value for name, value in notes.items() if value})
        await self.context.current().recorder.operator(operator.name, action, about, allowed=allowed, note=note)
