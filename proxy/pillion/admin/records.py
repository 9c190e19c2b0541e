"""Searches the audit log."""

import asyncio
from typing import Annotated, Literal

from pydantic import AfterValidator, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion.admin.access import AUDITOR, operator_of, require_role
from pillion.admin.context import Context
from pillion.admin.inputs import Input, from_query
from pillion.audit.search import Search, find, moment

Moment = Annotated[str, AfterValidator(moment)]


class _Query(Input):
    agent: str | None = None
    capability: str | None = None
    decision: Literal["allow", "refuse"] | None = None
    code: str | None = None
    call_id: str | None = None
    task_id: str | None = None
    event: Literal["call", "intent", "open", "operator", "all"] = "call"
    since: Moment | None = None
    until: Moment | None = None
    limit: int = Field(100, ge=1, le=10_000)


class Records:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def search(self, request: Request) -> Response:
        pipeline = self._context.current()
        require_role(operator_of(request, pipeline), [AUDITOR])
        query = from_query(_Query, request)
        search = Search(**query.model_dump(exclude={"limit"}))
        records = await asyncio.to_thread(find, pipeline.services.lasting.audit.path, search, query.limit)
        return JSONResponse({"records": records})
