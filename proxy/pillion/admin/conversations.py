"""Lets an operator list conversations, look at one, and end it. Looking and ending are audited."""

from typing import Any

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion.admin.access import AUDITOR, RESPONDERS, Denied, operator_of, require_role
from pillion.admin.context import Context
from pillion.admin.inputs import Input, Noted, from_body, from_query
from pillion.audit.ids import stored_forms
from pillion.audit.record import timestamp_at
from pillion.audit.search import Query, Search, newest
from pillion.conversations.store import Head
from pillion.core.call import AuditDraft
from pillion.pipeline import Pipeline

MAX_CALLS_SHOWN = 50
_READERS = (AUDITOR, *RESPONDERS)
_OF_A_CALL = ("time", "call_id", "capability", "method", "url", "decision", "code", "status")


class _Query(Input):
    agent: str | None = None
    conversation: str | None = None
    user: str | None = None
    limit: int = Field(100, ge=1, le=10_000)


async def calls_in(
    records: Query, agent: str, name: str | None, user: str | None, *, until: float | None = None
) -> list[dict[str, Any]]:
    """Finds the last calls of a conversation in audit, oldest first. Without a name, it is the user's own."""
    of_user = (user,) if user else None if name else ()
    search = Search(
        agent, conversation=(name,) if name else (), user=of_user, until=timestamp_at(until) if until else None
    )
    return [each for each in await newest(records, search, MAX_CALLS_SHOWN) if "fact" not in each["notes"]]


def summary_of(record: dict[str, Any]) -> dict[str, Any]:
    return {name: record[name] for name in _OF_A_CALL}


class ConversationRoutes:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def listed(self, request: Request) -> Response:
        require_role(await operator_of(request, pipeline := self._context.current()), _READERS)
        query, conversations = from_query(_Query, request), pipeline.state.conversations
        name, user = (stored_forms(each, lambda: pipeline.ledger.key) for each in (query.conversation, query.user))
        agent = [query.agent] if query.agent else []
        heads = await conversations.store.newest(
            await conversations.active_since(), query.limit, agent=agent, name=name, end_user=user
        )
        return JSONResponse({"conversations": list(map(_view, heads))})

    async def show(self, request: Request) -> Response:
        head = await _cleared(request, pipeline := self._context.current(), "show conversation", _READERS)
        state = await pipeline.state.conversations.state_of(head.id)
        calls = await calls_in(self._context.records, head.agent, head.name, None if head.name else head.end_user)
        details = {
            "labelled_by": head.summary.labels,
            "said": list(map(pipeline.recorder.redactor.text, state.words.messages[-MAX_CALLS_SHOWN:])),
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
    head = await _find(request.path_params["id"], pipeline)
    about = AuditDraft(agent=head.agent, conversation=head.name, user=head.end_user)
    try:
        require_role(operator, roles)
    except Denied as denied:
        await recorder.operator(operator.name, action, about, allowed=False, note=denied.detail)
        raise
    await recorder.operator(operator.name, action, about, allowed=True, note=note)
    return head


async def _find(given: str, pipeline: Pipeline) -> Head:
    """Takes Pillion's id for a conversation, or the agent's if only one conversation has that."""
    conversations, found = pipeline.state.conversations, list[Head]()
    if given and given.isprintable():
        since, names = await conversations.active_since(), stored_forms(given, lambda: pipeline.ledger.key)
        found = await conversations.store.newest(since, 1, id=[given]) or await conversations.store.newest(
            since, 2, name=names
        )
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
