"""Searches the audit log."""

import asyncio
import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion.admin.access import AUDITOR, operator_of, require_role
from pillion.admin.context import Context
from pillion.admin.inputs import Input, from_query
from pillion.audit.ids import stored_forms
from pillion.audit.search import Search, chart, moment, newest
from pillion.audit.spreadsheet import as_csv
from pillion.core.call import AuditDraft
from pillion.storage.keys import DataKey

Moment = Annotated[str, AfterValidator(moment)]

_EXPORTS = {
    "csv": ("text/csv", as_csv),
    "jsonl": ("application/jsonl", lambda records: "".join(json.dumps(record) + "\n" for record in records)),
}


class _Query(Input):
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
    since: Moment | None = None
    until: Moment | None = None
    limit: int = Field(100, ge=1, le=10_000)
    format: Literal["json", "csv", "jsonl"] = "json"

    def search(self, key: DataKey) -> Search:
        ids: dict[str, Any] = {
            name: stored_forms(getattr(self, name), lambda: key) or None for name in ("conversation", "user")
        }
        return Search(**self.model_dump(exclude={"limit", "format"}) | ids)


class Records:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def search(self, request: Request) -> Response:
        pipeline = self._context.current()
        require_role(operator := await operator_of(request, pipeline), [AUDITOR])
        query = from_query(_Query, request)
        records = await newest(self._context.records, query.search(pipeline.ledger.key), query.limit)
        if query.format not in _EXPORTS:
            return await asyncio.to_thread(JSONResponse, {"records": records})
        note = f"{len(records)} record(s): {request.url.query}"
        await pipeline.recorder.operator(operator.name, "export", AuditDraft(), allowed=True, note=note)
        media, write = _EXPORTS[query.format]
        headers = {"content-disposition": f'attachment; filename="audit.{query.format}"'}
        return Response(await asyncio.to_thread(write, records), headers=headers, media_type=media)

    async def chart(self, request: Request) -> Response:
        require_role(await operator_of(request, pipeline := self._context.current()), [AUDITOR])
        search = from_query(_Query, request).search(pipeline.ledger.key)
        return JSONResponse({"bars": await chart(self._context.records, search)})

    async def alerts(self, request: Request) -> Response:
        await operator_of(request, pipeline := self._context.current())
        fired = await newest(self._context.records, Search(event="operator", operator="alert:%"), 200)
        rules = [
            {
                "name": rule.name,
                "when": f"{rule.metric} above {rule.above:g} in {rule.window:g} s",
                "notify": rule.notify,
                "degrade": rule.degrade and f"{rule.degrade.to} for {rule.degrade.lasts:g} s",
            }
            for rule in pipeline.policy.alerts.values()
        ]
        alerts = [
            {
                "alert": each["operator"].removeprefix("alert:"),
                **{key: each[key] for key in ("time", "agent", "detail")},
            }
            for each in fired
        ]
        return JSONResponse({"alerts": alerts, "rules": rules})
