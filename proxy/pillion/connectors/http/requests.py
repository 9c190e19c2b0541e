"""Builds a rule's `request` from an invocation. An argument stays one segment, one parameter or one JSON value."""

import os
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
    if has_body and (not request.body_from or request.body_from in rest):
        body, headers["content-type"] = _body(request, content)
    url = replace(base, path=_path(base, request, invocation), query=_form(request, in_query) or None)
    return HttpRequest(method=request.method, url=url, headers=headers, body=body.encode(errors="replace"))


def _body(request: Request, content: Any) -> tuple[str, str]:
    """Returns the body and its media type."""
    if request.encoding == "text":
        return _text(content), request.content_type or "text/plain; charset=utf-8"
    if request.encoding == "json":
        return exact_json.dumps(content), request.content_type or "application/json"
    if not isinstance(content, dict):
        raise Refusal(Code.BAD_ARGUMENTS, f'"{request.body_from}" is sent as a form, so it must be an object.')
    if request.encoding == "form":
        return _form(request, content), "application/x-www-form-urlencoded"
    boundary = os.urandom(16).hex()
    parts = "".join(f"--{boundary}\r\n{part}\r\n" for part in _parts(request, content))
    return f"{parts}--{boundary}--\r\n", f"multipart/form-data; boundary={boundary}"


def _parts(request: Request, values: dict[str, Any]) -> Iterator[str]:
    """Writes the parts of a multipart form. As in OpenAPI, an object is one part of JSON."""
    for name, value in values.items():
        quoted = quote(name, safe="[] ", errors="replace")
        for item in value if isinstance(value, list) else [] if value is None else [value]:
            head = f'Content-Disposition: form-data; name="{quoted}"'
            if name in request.files:
                head += f'; filename="{quoted}"\r\nContent-Type: application/octet-stream'
            elif isinstance(item, dict | list):
                head += "\r\nContent-Type: application/json"
            yield f"{head}\r\n\r\n{_text(item)}"


def _text(value: Any) -> str:
    return value if isinstance(value, str) else exact_json.dumps(value)


def _form(request: Request, values: dict[str, Any]) -> str:
    def styled(name: str, value: Any) -> Any:
        if not isinstance(value, list) or name not in request.lists:
            return value
        if request.lists[name] == "brackets":
            return {str(index): item for index, item in enumerate(value)}
        if any("," in _text(item) for item in value):
            raise Refusal(Code.BAD_ARGUMENTS, f'The items of "{name}" are joined with commas, and cannot hold one.')
        return ",".join(map(_text, value))

    pairs = [pair for name, value in values.items() for pair in _fields(name, styled(name, value))]
    return urlencode(pairs, errors="replace")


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


def _path(base: Url, request: Request, invocation: Invocation) -> str:
    def filled(name: str) -> str:
        value = invocation.value_of(name)
        segments = _text(value).split("/") if name in request.slashes else [_text(value)]
        if value is None or any(not each.strip(". ") or {"/", "\\"} & set(unquote(each)) for each in segments):
            raise Refusal(
                Code.BAD_ARGUMENTS, f'"{name}" goes into a path: it cannot be empty or dots, or hold a slash.'
            )
        return "/".join(quote(each, safe="", errors="replace") for each in segments)

    try:
        return normal_path(HOLE.sub(lambda hole: filled(hole[1]), base.path.rstrip("/") + request.path))
    except Unreadable as error:
        raise Refusal(Code.BAD_ARGUMENTS, f"An argument cannot go into the path: {error}.") from None
