"""Lets an operator list conversations, look at one, and end it. Looking and ending are audited."""

from dataclasses import replace
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion.admin.access import AUDITOR, RESPONDERS, Denied, operator_of, require_role
from pillion.admin.context import Context
from pillion.admin.inputs import Noted, Paged, from_body, from_query, listing
from pillion.audit.ids import stored_forms
from pillion.audit.record import timestamp_at
from pillion.audit.search import Search, newest, page
from pillion.conversations.store import Head
from pillion.core.call import AuditDraft
from pillion.pipeline import Pipeline
from pillion.policy.rules import Operator
from pillion.storage.paging import Query, Where

MAX_CALLS_SHOWN = 50
_READERS = (AUDITOR, *RESPONDERS)
_OF_A_CALL = ("time", "call_id", "capability", "method", "url", "decision", "code", "status", "task_id")
_OF_ITS_NOTES = ("gained", "replayed", "would_refuse", "tool_error", "fact")


class _Query(Paged):
    agent: str | None = None
    conversation: str | None = None
    user: str | None = None


class _Timeline(Paged):
    id: str


async def calls_in(
    records: Query, agent: str, name: str | None, user: str | None, *, until: float | None = None
) -> list[dict[str, Any]]:
    """Finds the last calls of a conversation in audit, oldest first."""
    search = replace(_search_for(agent, name, user), until=timestamp_at(until) if until else None)
    return [each for each in await newest(records, search, MAX_CALLS_SHOWN) if "fact" not in each["notes"]]


def _search_for(agent: str, name: str | None, user: str | None) -> Search:
    """A conversation without a name is its user's own."""
    return Search(agent, conversation=(name,) if name else (), user=(user,) if user else None if name else ())


def summary_of(record: dict[str, Any]) -> dict[str, Any]:
    notes = {name: record["notes"][name] for name in _OF_ITS_NOTES if name in record["notes"]}
    return {name: record[name] for name in _OF_A_CALL} | {"notes": notes}


class ConversationRoutes:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def listed(self, request: Request) -> Response:
        require_role(operator := await operator_of(request, pipeline := self._context.current()), _READERS)
        query = from_query(_Query, request)
        where = (await _open_to(operator, pipeline)).equal(agent=query.agent)
        for column, given in ("name", query.conversation), ("end_user", query.user):
            where.among(column, stored_forms(given, lambda: pipeline.ledger.key) or None)
        words = query.q and pipeline.recorder.redactor.words(query.q)
        found = await pipeline.state.conversations.store.page(where, words, query.limit, query.after)
        return JSONResponse(listing("conversations", found, _view))

    async def timeline(self, request: Request) -> Response:
        require_role(operator := await operator_of(request, pipeline := self._context.current()), _READERS)
        head = await _find((query := from_query(_Timeline, request)).id, operator, pipeline)
        search = _search_for(head.agent, head.name, None if head.name else head.end_user)
        found = await page(self._context.records, search, query.limit, query.after)
        return JSONResponse(listing("calls", found, summary_of) | _view(head))

    async def show(self, request: Request) -> Response:
        head = await _cleared(request, pipeline := self._context.current(), "show conversation", _READERS)
        state = await pipeline.state.conversations.state_of(head.id)
        calls = await calls_in(self._context.records, head.agent, head.name, None if head.name else head.end_user)
        details = {
            "labelled_by": head.summary.labels,
            "said": list(
                map(pipeline.for_agent(head.agent).recorder.redactor.text, state.words.messages[-MAX_CALLS_SHOWN:])
            ),
            "trusted_values": len(state.trusted),
            "calls": list(map(summary_of, calls)),
        }
        return JSONResponse(_view(head) | details)

    async def end(self, request: Request) -> Response:
        await operator_of(request, pipeline := self._context.current())
        head = await _cleared(request, pipeline, "end conversation", RESPONDERS, (await from_body(Noted, request)).note)
        await pipeline.state.conversations.end(head.id)
        return JSONResponse(_view(head) | {"ended": True})


async def _cleared(request: Request, pipeline: Pipeline, action: str, roles: tuple[str, ...], note: str = "") -> Head:
    """Finds the conversation that a request names, and audits the operator's action on it."""
    operator, recorder = await operator_of(request, pipeline), pipeline.recorder
    require_role(operator, _READERS)
    head = await _find(request.path_params["id"], operator, pipeline)
    about = AuditDraft(agent=head.agent, conversation=head.name, user=head.end_user)
    try:
        require_role(operator, roles)
    except Denied as denied:
        await recorder.operator(operator.name, action, about, allowed=False, note=denied.detail)
        raise
    await recorder.operator(operator.name, action, about, allowed=True, note=note)
    return head


async def _open_to(operator: Operator, pipeline: Pipeline) -> Where:
    where = Where().add("active >= ?", await pipeline.state.conversations.active_since())
    return where.among("agent", pipeline.policy.seen_by(operator))


async def _find(given: str, operator: Operator, pipeline: Pipeline) -> Head:
    """Takes Pillion's id for a conversation, or the agent's if only one conversation has that."""
    store, found = pipeline.state.conversations.store, list[Head]()
    if given and given.isprintable():
        for column, values in ("id", (given,)), ("name", stored_forms(given, lambda: pipeline.ledger.key)):
            where = (await _open_to(operator, pipeline)).among(column, values)
            found = found or (await store.page(where, None, 2)).items
    if not found:
        raise Denied(404, "not_found", "There is no such conversation: it has ended, or nothing was kept of it.")
    if len(found) > 1:
        raise Denied(409, "ambiguous", "Several conversations have this name. List them, and give the id of one.")
    return found[0]


def _view(head: Head) -> dict[str, Any]:
    return {
        "id": head.id,
        "agent": head.agent,
        "conversation": head.name,
        "user": head.end_user,
        "labels": list(head.summary.labels),
        "started": timestamp_at(head.started),
        "active": timestamp_at(head.active),
    }
