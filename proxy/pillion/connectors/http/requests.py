"""Builds a rule's `request` from an invocation. An argument stays one segment, one parameter or one JSON value."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote, urlencode

from pillion.connectors.connector import Invocation
from pillion.core.refusal import Code, Refusal
from pillion.policy.operations import HOLE, Request
from pillion.protocols.http.request import HttpRequest
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable
from pillion.wire.headers import edited
from pillion.wire.url import Url, normal_path

_WITH_A_BODY = ("POST", "PUT", "PATCH", "QUERY")


def build(request: Request, base: Url, invocation: Invocation) -> HttpRequest:
    rest = {name: value for name, value in invocation.arguments.items() if name not in request.holes} | request.fixed
    has_body = request.method in _WITH_A_BODY or request.body_from
    in_query = {
        name: rest.pop(name)
        for name in list(rest)
        if name != request.body_from and (name in request.query or not has_body or request.body_from)
    }
    content = rest.get(request.body_from) if request.body_from else rest
    headers = edited(
        invocation.operation.headers,
        drop=("content-type", "content-length", "prefer"),
        put={"accept": "application/json"},
    )
    body = ""
    if has_body and request.encoding == "form" and isinstance(content, dict):
        body, headers["content-type"] = _form(content), "application/x-www-form-urlencoded"
    elif has_body and (not request.body_from or request.body_from in rest):
        body, headers["content-type"] = exact_json.dumps(content), "application/json"
    url = replace(base, path=_path(base.path.rstrip("/") + request.path, invocation), query=_form(in_query) or None)
    return HttpRequest(method=request.method, url=url, headers=headers, body=body.encode())


def _text(value: Any) -> str:
    return value if isinstance(value, str) else exact_json.dumps(value)


def _form(values: dict[str, Any]) -> str:
    return urlencode([pair for name, value in values.items() for pair in _fields(name, value)], errors="replace")


def _fields(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Flattens arguments into form fields.

    A list repeats its name. What is nested goes in brackets, as in `items[0][price]`.
    """
    if isinstance(value, dict):
        for key, item in value.items():
            if not key or "[" in key or "]" in key:
                raise Refusal(Code.BAD_ARGUMENTS, f'A key inside "{name}" cannot be empty, or hold a bracket.')
            yield from _fields(f"{name}[{key}]", item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            is_nested = isinstance(item, dict | list) or (name.endswith("]") and not name.endswith("[]"))
            yield from _fields(f"{name}[{index}]" if is_nested else name, item)
    elif value is not None:
        yield name, _text(value)


def _path(template: str, invocation: Invocation) -> str:
    def segment(name: str) -> str:
        value = invocation.value_of(name)
        if value is None or _text(value).strip(". ") == "" or any(mark in unquote(_text(value)) for mark in "/\\"):
            raise Refusal(
                Code.BAD_ARGUMENTS, f'"{name}" goes into a path: it cannot be empty or dots, or hold a slash.'
            )
        return quote(_text(value), safe="", errors="replace")

    try:
        return normal_path(HOLE.sub(lambda hole: segment(hole[1]), template))
    except Unreadable as error:
        raise Refusal(Code.BAD_ARGUMENTS, f"An argument cannot go into the path: {error}.") from None
