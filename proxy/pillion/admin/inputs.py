"""Validates the parameters and bodies of admin requests, and shapes a page of a list."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import Request

from pillion.admin.access import Denied
from pillion.storage.paging import Page


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, arbitrary_types_allowed=True)


class Noted(Input):
    note: str = Field("", max_length=1000)


class Paged(Input):
    q: str | None = Field(None, max_length=200)
    after: str | None = None
    limit: int = Field(100, ge=1, le=10_000)


M = TypeVar("M", bound=Input)


def from_query(model: type[M], request: Request) -> M:
    given = {name: value for name, value in request.query_params.items() if value}
    if any("\0" in value for value in given.values()):  # PostgreSQL would fail on it, and be taken for down
        raise Denied(400, "bad_request", "A query cannot hold a NUL character.")
    try:
        return model.model_validate(given)
    except ValidationError as invalid:
        raise _denied(invalid) from None


async def from_body(model: type[M], request: Request) -> M:
    try:
        return model.model_validate_json(await request.body() or b"{}")
    except ValidationError as invalid:
        raise _denied(invalid) from None


def listing(name: str, page: Page[Any], view: Callable[[Any], Any] = lambda item: item) -> dict[str, Any]:
    return {name: list(map(view, page.items)), "total": page.total, "next": page.next}


def _denied(invalid: ValidationError) -> Denied:
    faults = (f"{'.'.join(map(str, error['loc'])) or 'the body'}: {error['msg']}" for error in invalid.errors())
    return Denied(400, "bad_request", "; ".join(faults))
