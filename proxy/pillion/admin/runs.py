"""Lists the runs of flows, and shows one on its flow as that was."""

from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion import clock
from pillion.admin.access import AUDITOR, Denied, operator_of, require_role
from pillion.admin.context import Context
from pillion.admin.inputs import Paged, from_query, listing
from pillion.audit.record import timestamp_at
from pillion.audit.search import Search, page
from pillion.policy.schema import NamedEntry
from pillion.storage.paging import Where
from pillion.tasks.runs import Run, RunState

_MOST_CALLS = 1000
_LAST_CALLS_WITHIN = 600  # a write runs on after its flow has been stopped


class _Query(Paged):
    flow: str | None = None
    agent: str | None = None
    state: RunState | None = None


class RunRoutes:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def listed(self, request: Request) -> Response:
        require_role(operator := await operator_of(request, pipeline := self._context.current()), [AUDITOR])
        query = from_query(_Query, request)
        where = Where().equal(flow=query.flow, agent=query.agent, state=query.state)
        where.among("agent", pipeline.policy.seen_by(operator))
        found = await pipeline.state.runs.page(where, query.q, query.limit, query.after, clock.now())
        return JSONResponse(listing("runs", found, _view))

    async def show(self, request: Request) -> Response:
        require_role(operator := await operator_of(request, pipeline := self._context.current()), [AUDITOR])
        run = await pipeline.state.runs.by_id(request.path_params["id"], pipeline.policy.seen_by(operator), clock.now())
        if not run:
            raise Denied(404, "not_found", "There is no such run. Runs are kept for as long as audit's records.")
        has_ended = run.state not in (RunState.RUNNING, RunState.PAUSED)
        until = timestamp_at(run.updated + _LAST_CALLS_WITHIN) if has_ended else None
        search = Search(run.agent, trace=run.id, since=timestamp_at(run.started - 1), until=until)
        calls = await page(self._context.records, search, _MOST_CALLS, None)
        versions = await pipeline.state.archive.find(run.rules_version)
        name = NamedEntry.model_construct(name=run.flow, team=pipeline.policy.for_agent(run.agent).team).full_name
        nodes = next((each.flows[name] for each in versions if name in each.flows), [])
        return JSONResponse(_view(run) | {"nodes": nodes} | listing("calls", calls))


def _view(run: Run) -> dict[str, Any]:
    shown = {name: value for name, value in vars(run).items() if name not in ("deadline", "end_user")}
    return shown | {"user": run.end_user, "started": timestamp_at(run.started), "updated": timestamp_at(run.updated)}
