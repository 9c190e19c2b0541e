"""Drafts that wait for a second operator to publish them."""

import json
from typing import Any, NamedTuple

from pillion.audit.record import timestamp_at
from pillion.authoring.edits import Edit
from pillion.storage.database import Database
from pillion.storage.paging import Page, Where, page_of


class Proposal(NamedTuple):
    id: str
    team: str
    author: str
    note: str
    created: float
    edits: list[Edit]
    state: str = "open"  # or published, or withdrawn
    decided_by: str | None = None
    diff: str | None = None  # as it was published

    def view(self) -> dict[str, Any]:
        return self._asdict() | {"created": timestamp_at(self.created), "edits": [dict(each) for each in self.edits]}


_COLUMNS = ", ".join(Proposal._fields)


class Proposals:
    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    async def add(self, proposal: Proposal) -> None:
        edits = json.dumps([dict(each) for each in proposal.edits])
        values = list((proposal._asdict() | {"edits": edits}).values())
        await self._execute(f"INSERT INTO proposals VALUES ({', '.join('?' * len(values))})", values)

    async def by_id(self, proposal_id: str) -> Proposal | None:
        rows = (
            await self._execute(f"SELECT {_COLUMNS} FROM proposals WHERE id = ?", [proposal_id])
            if proposal_id.isalnum()
            else []
        )
        return _proposal(rows[0]) if rows else None

    async def page(self, where: Where, words: str | None, limit: int, after: str | None) -> Page[Proposal]:
        where, order = where.finding(words, ("author", "note", "edits")), {"created": float, "id": str}
        rows, total, following = await page_of(self._execute, _COLUMNS, "proposals", where, order, limit, after)
        return Page(list(map(_proposal, rows)), total, following)

    async def close(self, proposal: Proposal, state: str, by: str, diff: str | None = None) -> Proposal:
        sql = "UPDATE proposals SET state = ?, decided_by = ?, diff = ? WHERE id = ? AND state <> 'published'"
        await self._execute(sql, [state, by, diff, proposal.id])
        return proposal._replace(state=state, decided_by=by, diff=diff)


def _proposal(row: Any) -> Proposal:
    return Proposal(*row)._replace(edits=[Edit(**each) for each in json.loads(row["edits"])])
