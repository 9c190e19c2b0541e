"""The routes by which one operator proposes a draft, and another publishes it. Each step is audited first."""

import asyncio
import os
from collections.abc import Awaitable
from typing import Any

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from pillion import clock
from pillion.admin.access import AUDITOR, AsciiResponse, Denied, require_role
from pillion.admin.inputs import Input, Paged, from_body, from_query, listing
from pillion.authoring.desk import EDITOR, PUBLISHER, Desk, OfATeam
from pillion.authoring.edits import Edit
from pillion.authoring.proposals import Proposal, Proposals
from pillion.authoring.review import Review, replayed
from pillion.fleet.rule_store import Outdated
from pillion.policy.policy import Policy
from pillion.policy.rules import Operator
from pillion.storage.paging import Where

_READERS = (EDITOR, PUBLISHER, AUDITOR)


class _Draft(OfATeam):
    edits: list[Edit] = Field(max_length=500)
    replay: bool = True


class _Proposing(_Draft):
    note: str = Field("", max_length=1000, pattern=r"^[^\x00]*$")


class _Publishing(Input):
    digest: str  # of the diff that the operator saw


class _Query(Paged):
    state: str | None = None


class Publishing:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._lock = desk, asyncio.Lock()
        self._proposals = Proposals(desk.context.current().ledger.store.database)

    async def preview(self, request: Request) -> Response:
        operator, draft = await self._desk.operator(request, [EDITOR]), await from_body(_Draft, request)
        return AsciiResponse(await self._reviewed(self._desk.team_of(operator, draft.team), draft.edits, draft.replay))

    async def propose(self, request: Request) -> Response:
        operator, draft = await self._desk.operator(request, [EDITOR]), await from_body(_Proposing, request)
        _, review = await self._desk.review(team := self._desk.team_of(operator, draft.team), draft.edits)
        _refuse_unless_sound(review)
        if not review.diff:
            raise Denied(400, "bad_request", "These edits change nothing.")
        proposal = Proposal(os.urandom(8).hex(), team, operator.name, draft.note, clock.now(), draft.edits)
        await self._audit(operator, "propose rules", proposal, digest=review.digest)
        await self._proposals.add(proposal)
        return AsciiResponse(proposal.view(), 201)

    async def listed(self, request: Request) -> Response:
        operator, query = await self._desk.operator(request, _READERS), from_query(_Query, request)
        where = Where().equal(team=operator.team or None, state=query.state)
        found = await self._proposals.page(where, query.q, query.limit, query.after)
        return AsciiResponse(listing("proposals", found, Proposal.view))

    async def show(self, request: Request) -> Response:
        operator = await self._desk.operator(request, _READERS)
        proposal = await self._find(request, operator)
        review = await self._reviewed(proposal.team, proposal.edits) if proposal.state == "open" else None
        return AsciiResponse(proposal.view() | {"review": review, "is_own": _is_by(proposal, operator)})

    async def publish(self, request: Request) -> Response:
        operator, asked = await self._desk.operator(request, _READERS), await from_body(_Publishing, request)
        async with self._lock:
            proposal = await self._find(request, operator)
            try:
                require_role(operator, [PUBLISHER])
                if _is_by(proposal, operator):
                    raise Denied(403, "not_allowed", "You proposed this, so another operator must publish it.")
                diff = await self._published(_open(proposal), operator, asked.digest)
            except Denied as denied:
                await self._desk.audit(operator, "publish rules", denied.detail, allowed=False, proposal=proposal.id)
                raise
            return AsciiResponse((await self._proposals.close(proposal, "published", operator.name, diff)).view())

    async def withdraw(self, request: Request) -> Response:
        operator = await self._desk.operator(request, [EDITOR, PUBLISHER])
        async with self._lock:
            if not _is_by(proposal := _open(await self._find(request, operator)), operator):
                require_role(operator, [PUBLISHER])
            await self._audit(operator, "withdraw rules", proposal)
            return AsciiResponse((await self._proposals.close(proposal, "withdrawn", operator.name)).view())

    async def _published(self, proposal: Proposal, operator: Operator, digest: str) -> str:
        workspace, review = await self._desk.review(proposal.team, proposal.edits)
        policy = _refuse_unless_sound(review)
        if review.read_only:
            raise Denied(409, "read_only", f"Nothing was published: {review.read_only}. Download the patch instead.")
        changed = Denied(409, "conflict", "The rules have changed since you saw this diff. Look at it again.")
        if digest != review.digest:
            raise changed
        await self._audit(
            operator, "publish rules", proposal, digest=digest, author=proposal.author, version=policy.version
        )
        try:
            await workspace.write(review.files, policy.version, f"{proposal.author}, {operator.name}", proposal.note)
        except Outdated:
            raise changed from None
        return review.diff

    async def _reviewed(self, team: str, edits: list[Edit], with_replay: bool = True) -> dict[str, Any]:
        workspace, review = await self._desk.review(team, edits)
        policy = review.policy if with_replay else None
        return review.view() | {"replay": policy and await replayed(workspace, policy, self._desk.context.records)}

    async def _find(self, request: Request, operator: Operator) -> Proposal:
        proposal = await self._proposals.by_id(request.path_params["id"])
        if not proposal or operator.team not in ("", proposal.team):
            raise Denied(404, "not_found", "There is no such proposal.")
        return proposal

    def _audit(self, operator: Operator, action: str, proposal: Proposal, **notes: Any) -> Awaitable[None]:
        entries = [f"{each.section}.{each.name}" for each in proposal.edits]
        return self._desk.audit(
            operator, action, proposal.note, proposal=proposal.id, team=proposal.team, entries=entries, **notes
        )


def _is_by(proposal: Proposal, operator: Operator) -> bool:
    """Compares people. One who signs in with a JWT is named `entry:person`, and may fit another entry tomorrow."""
    return proposal.author.split(":", 1)[-1] == operator.name.split(":", 1)[-1]


def _open(proposal: Proposal) -> Proposal:
    if proposal.state != "open":
        raise Denied(409, "wrong_state", f"It was already {proposal.state}, by {proposal.decided_by}.")
    return proposal


def _refuse_unless_sound(review: Review) -> Policy:
    if review.conflicts:
        names = ", ".join(f"{each['section']}.{each['name']}" for each in review.conflicts)
        raise Denied(409, "conflict", f"Someone else has changed {names}. Both edits are kept: choose between them.")
    if not review.policy:
        raise Denied(422, "invalid_rules", "\n".join(map(str, review.problems)))
    return review.policy
