"""Searches and exports the audit log."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from pillion.admin.access import AUDITOR, Denied, operator_of, policies_for, require_role
from pillion.admin.context import Context
from pillion.admin.inputs import Paged, from_query, listing
from pillion.audit.ids import stored_forms
from pillion.audit.record import timestamp, timestamp_at
from pillion.audit.search import Search, batches, chart, last_moment, moment, page
from pillion.audit.spreadsheet import CSV_HEAD, csv_rows
from pillion.core.call import AuditDraft
from pillion.pipeline import Pipeline
from pillion.policy.rules import Operator
from pillion.storage.paging import count

Records = list[dict[str, Any]]
_EXPORTS: dict[str, tuple[str, str, Callable[[Records], str]]] = {
    "csv": ("text/csv", CSV_HEAD, csv_rows),
    "jsonl": ("application/jsonl", "", lambda records: "".join(json.dumps(record) + "\n" for record in records)),
}


class _Query(Paged):
    agent: str | None = None
    conversation: str | None = None
    user: str | None = None
    capability: str | None = None
    decision: Literal["allow", "refuse", "would_refuse"] | None = None
    code: str | None = None
    call_id: str | None = None
    task_id: str | None = None
    trace: str | None = None
    instance: str | None = None
    event: Literal["call", "intent", "open", "operator", "all"] = "call"
    since: Annotated[str, AfterValidator(moment)] | None = None
    until: Annotated[str, AfterValidator(last_moment)] | None = None
    format: Literal["json", "csv", "jsonl"] = "json"


class _Everything(_Query):
    extent: Literal["all"] = Field(alias="limit")
    limit: int = Field(0, alias="(none)")


class RecordRoutes:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def search(self, request: Request) -> Response:
        pipeline = self._context.current()
        operator, query, search = await self._asked(request, pipeline)
        if query.format in _EXPORTS:
            return await self._export(request, pipeline, operator, query, search)
        if not query.limit:
            raise Denied(400, "bad_request", "limit: all needs format=csv or format=jsonl.")
        found = await page(self._context.records, search, query.limit, query.after)
        return await asyncio.to_thread(JSONResponse, listing("records", found))

    async def chart(self, request: Request) -> Response:
        _, _, search = await self._asked(request, self._context.current())
        return JSONResponse({"bars": await chart(self._context.records, search), "until": search.until or timestamp()})

    async def alerts(self, request: Request) -> Response:
        operator = await operator_of(request, pipeline := self._context.current())
        query = from_query(Paged, request)
        rules = (
            it
            for each in policies_for(operator, pipeline.policy)
            for it in each.alerts.values()
            if it.team == each.team
        )
        search = Search(event="operator", operator="alert:%", q=query.q, within=pipeline.policy.seen_by(operator))

        def fired(record: dict[str, Any]) -> dict[str, Any]:
            about = {"alert": record["operator"].removeprefix("alert:"), "id": record["call_id"]}
            start = datetime.fromisoformat(record["time"]).timestamp() - record["notes"].get("window", 60)
            about |= {"description": record["notes"].get("description", ""), "since": timestamp_at(start)}
            return about | {key: record[key] for key in ("time", "agent", "detail")}

        watching = [
            {
                "name": rule.name,
                "description": rule.description,
                "when": f"{rule.metric} above {rule.above:g} in {rule.window:g} s",
                "notify": rule.notify,
                "degrade": rule.degrade and f"{rule.degrade.to} for {rule.degrade.lasts:g} s",
            }
            for rule in rules
        ]
        found = await page(self._context.records, search, query.limit, query.after)
        return JSONResponse(listing("alerts", found, fired) | {"rules": watching})

    async def _asked(self, request: Request, pipeline: Pipeline) -> tuple[Operator, _Query, Search]:
        require_role(operator := await operator_of(request, pipeline), [AUDITOR])
        query = from_query(_Everything if request.query_params.get("limit") == "all" else _Query, request)
        given = query.model_dump(exclude={"limit", "extent", "after", "format"})
        given |= {
            name: stored_forms(given[name], lambda: pipeline.ledger.key) or None for name in ("conversation", "user")
        }
        given["q"] = query.q and pipeline.recorder.redactor.words(query.q)
        search = Search(**given, within=pipeline.policy.seen_by(operator))
        return operator, query, await search.narrowed(self._context.records)

    async def _export(
        self, request: Request, pipeline: Pipeline, operator: Operator, query: _Query, search: Search
    ) -> Response:
        records, (media, head, write) = self._context.records, _EXPORTS[query.format]
        search = replace(search, until=search.until or timestamp())  # or a busy sidecar's export would never end
        some = await page(records, search, query.limit, query.after) if query.limit else None
        total = some.total if some else await count(records, "records", search.where())

        async def chunks() -> AsyncIterator[str]:
            yield head
            if some:
                yield await asyncio.to_thread(write, some.items)
                return
            async for batch in batches(records, search):
                yield await asyncio.to_thread(write, batch)

        note = f"{len(some.items) if some else total} record(s): {request.url.query}"
        await pipeline.recorder.operator(operator.name, "export", AuditDraft(), allowed=True, note=note)
        headers = {"content-disposition": f'attachment; filename="audit.{query.format}"', "pillion-total": str(total)}
        return StreamingResponse(chunks(), headers=headers, media_type=media)
