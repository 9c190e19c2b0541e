"""Capabilities from an OpenAPI 3 or Swagger 2 document."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urljoin

from pillion.drafts.openapi_schemas import Schema, Schemas, described, sentence
from pillion.drafts.writing import capability, comment, fresh_name
from pillion.policy.monitoring import UNLISTED
from pillion.policy.rules import PASSTHROUGH
from pillion.policy.sessions import SESSION
from pillion.protocols.models.providers import is_model_path

_METHODS = ("get", "head", "post", "put", "patch", "delete")
_HOLE = re.compile(r"\{(.*?)\}")
_OTHER_STYLES = ("pipes", "ssv", "tsv", "pipeDelimited", "spaceDelimited")
_NOT_LITERAL = re.compile(r"\*|/\.\.?(?:/|$)")
_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


@dataclass(frozen=True)
class _Operation:
    method: str
    path: str  # as written; some documents tell operations apart by a query or a fragment in it
    keys: dict[str, Any]

    @property
    def template(self) -> str:
        return _HOLE.sub(lambda hole: f"{{{_hole(hole[1])}}}", re.split("[?#]", self.path)[0]).replace(" ", "%20")

    @property
    def words(self) -> str:
        """What to name it after. Models take only ASCII in a tool's name."""
        given = str(self.keys.get("operationId") or "")
        return given if given and given.isascii() else f"{self.method} {self.path}"

    @property
    def slashes(self) -> list[str]:
        """The parts of its path that may hold a slash, as GitHub marks them."""
        return [_hole(each["name"]) for each in self.keys["parameters"] if each.get("x-multi-segment")]

    def match(self, base: str) -> dict[str, Any]:
        *others, last = self.template.split("/")
        if last[1:-1] in self.slashes:
            last = "**"
        url = base + "/".join([*others, last])
        return {"method": self.method.upper(), "url": url, **({"encoded_slash": True} if self.slashes else {})}


class OpenApi:
    """Raises `ValueError` with what is wrong."""

    def __init__(self, document: Any) -> None:
        if not isinstance(document, dict) or not document.keys() & {"openapi", "swagger"}:
            raise ValueError('it is not an OpenAPI document: it has no "openapi" or "swagger"')
        self._document, self._schemas = document, Schemas(document)

    def draft(self, role: str, base_url: str | None, connector: str | None) -> str:
        base = (base_url or _server_of(self._document)).rstrip("/")
        title = self._document.get("info", {}).get("title", "OpenAPI")
        lines = [comment(f"Drafted from {title}. Delete what is not needed.")]
        if connector:
            lines.append(comment(f"In sidecar.yaml: connectors: {{{connector}: {{type: http, base_url: {base}}}}}"))
        lines += ["version: 1", "capabilities:"]
        names: set[str] = set()
        covering: dict[tuple[str, str], str] = {}
        for operation in self._operations():
            name, server = (
                fresh_name(operation.words, names | {PASSTHROUGH, SESSION, UNLISTED}),
                self._server_for(operation, base),
            )
            shape = operation.method, _HOLE.sub("*", operation.match(server)["url"])
            if _NOT_LITERAL.search(_HOLE.sub("x", operation.template)):
                lines.append(comment(f"Left out, since a rule would read its path otherwise: {operation.path}", "  "))
            elif connector and server != base:
                lines.append(comment(f"Left out, since it needs a connector for {server}: {name}", "  "))
            elif not connector and not re.match("https?://", server):
                raise ValueError("it names no absolute server; give one with --base-url")
            elif not connector and shape in covering:
                lines.append(comment(f"Left out, since {covering[shape]} covers its URL: {name}", "  "))
            else:
                names.add(name)
                covering[shape] = name
                lines += self._capability(name, operation, server, connector, role)
        if not names:
            raise ValueError("it has no operations")
        return "\n".join(lines)

    def _operations(self) -> Iterator[_Operation]:
        resolved = self._schemas.resolved
        for path, written in (self._document.get("paths") or {}).items():
            item = resolved(written) if path.startswith("/") else {}
            for method in (each for each in _METHODS if each in item):
                parameters = list(
                    map(resolved, [*(item.get("parameters") or ()), *(item[method].get("parameters") or ())])
                )
                servers = item[method].get("servers") or item.get("servers")
                yield _Operation(method, path, item[method] | {"parameters": parameters, "servers": servers})

    def _server_for(self, operation: _Operation, base: str) -> str:
        own = _server_of(operation.keys)
        return urljoin(base, own).rstrip("/") if own and own != _server_of(self._document) else base

    def _capability(self, name: str, operation: _Operation, server: str, connector: str | None, role: str) -> list[str]:
        given = operation.keys
        keys: dict[str, Any] = {
            "description": sentence(
                given.get("summary") or given.get("description") or given.get("operationId") or name
            )
        }
        self._schemas.left_out.clear()
        keys |= {"connector": connector, **self._served(operation)} if connector else {"match": operation.match(server)}
        if operation.method == "post" and is_model_path(server + operation.template) and self._names_a_model(operation):
            keys |= {"effect": "read", "timeout": {"read": "120s"}}
        remarks = [f"Not drafted: {each}" for each in sorted(self._schemas.left_out)]
        return capability(name, keys | {"roles": [role]}, remarks)

    def _names_a_model(self, operation: _Operation) -> bool:
        """Tells a call to a model from, say, one that sends a text message at `/v1/messages`."""
        bodies = self._request_body(operation).get("content", {}).values()
        names = [name for each in bodies for name in self._schemas.merged(each.get("schema")).get("properties", ())]
        return "model" in names or "{model" in operation.path

    def _served(self, operation: _Operation) -> dict[str, Any]:
        request: dict[str, Any] = {"method": operation.method.upper(), "path": operation.template}
        params: dict[str, Schema] = {name: {"type": "string"} for name in _HOLE.findall(operation.template)}
        query, lists = list[str](), dict[str, str]()
        for parameter in operation.keys["parameters"]:
            name, place = parameter.get("name"), parameter.get("in")
            if place in ("path", "query"):
                schema = self._schemas.converted(parameter.get("schema", parameter)) | described(parameter)
                is_needed = place == "path" or parameter.get("required")
                params[_hole(name) if place == "path" else name] = _optional(schema, not is_needed)
            elif place in ("header", "cookie") and parameter.get("required"):
                self._schemas.left_out.add(f"the required {place} {name}; give it in headers")
            if place == "query":
                if (style := parameter.get("collectionFormat") or parameter.get("style")) in _OTHER_STYLES:
                    self._schemas.left_out.add(f"the style {style} of {name}")
                query += [name] * (operation.method != "get")
                lists |= _list_style(name, parameter, schema, is_swagger="swagger" in self._document)
        asked = parse_qsl(operation.path.partition("#")[0].partition("?")[2], keep_blank_values=True)
        fixed = {name: value for name, value in asked if name not in params and "{" not in value}
        body = self._body(operation, params, lists) if operation.method not in ("get", "head") else {}
        more = {"fixed": fixed, "query": [*query, *fixed], "slashes": operation.slashes, "lists": lists, **body}
        request |= {key: value for key, value in more.items() if value}
        return {"request": request, **({"params": params} if params else {})}

    def _body(self, operation: _Operation, params: dict[str, Schema], lists: dict[str, str]) -> dict[str, Any]:
        """Adds the body's arguments to `params` and `lists`, and returns the keys of `request` that send it."""
        sent = self._request_body(operation)
        content = sent.get("content", {})
        media = next((name for name in content if "json" in name), next(iter(content), ""))
        written = self._schemas.merged(content.get(media, {}).get("schema"))
        if not media or (written.get("properties") == {} and written.get("additionalProperties") is False):
            return {}
        keys, whole = _encoding_of(media.partition(";")[0].strip().lower()), self._schemas.converted(written)
        if keys.get("encoding") == "text":
            whole = whole if whole.get("type") == "string" else {"type": "string", "description": f"The {media} body."}
        members = whole.get("properties", {})
        for name, style in content[media].get("encoding", {}).items():
            lists |= _list_style(name, style, members.get(name, {}), is_swagger=False)
        if keys.get("encoding") == "multipart":
            keys["files"] = [
                name for name, each in members.items() if each.get("items", each).get("format") == "binary"
            ]
        if members and params.keys().isdisjoint(members) and operation.method != "delete":
            params |= {name: _optional(each, name not in whole.get("required", ())) for name, each in members.items()}
        else:
            name = keys["body_from"] = fresh_name("body", params)
            params[name] = _optional(whole, not (sent.get("required") or whole.get("required")))
        return keys

    def _request_body(self, operation: _Operation) -> dict[str, Any]:
        """Returns an operation's `requestBody`, which Swagger 2 spreads over its parameters."""
        parameters = operation.keys["parameters"]
        consumed = operation.keys.get("consumes") or self._document.get("consumes") or ["application/json"]
        if body := next((each for each in parameters if each.get("in") == "body"), None):
            return {"required": body.get("required"), "content": dict.fromkeys(consumed, body)}
        if not (fields := {each["name"]: each for each in parameters if each.get("in") == "formData"}):
            return self._schemas.resolved(operation.keys.get("requestBody"))
        files = {
            name: each | {"type": "string", "format": "binary"}
            for name, each in fields.items()
            if each.get("type") == "file"
        }
        schema = {"properties": fields | files, "required": [name for name in fields if fields[name].get("required")]}
        is_multipart = files or (_MULTIPART in consumed and _FORM not in consumed)
        return {"content": {_MULTIPART if is_multipart else _FORM: {"schema": schema}}}


def _server_of(item: dict[str, Any]) -> str:
    if "host" in item:
        scheme = "https" if "https" in (schemes := item.get("schemes") or ["https"]) else schemes[0]
        return f"{scheme}://{item['host']}{item.get('basePath', '')}"
    first = (item.get("servers") or [{}])[0]
    defaults = {name: each.get("default") for name, each in first.get("variables", {}).items()}
    return _HOLE.sub(lambda hole: str(defaults.get(hole[1])), first.get("url", ""))


def _encoding_of(media: str) -> dict[str, Any]:
    if media in (_FORM, _MULTIPART):
        return {"encoding": "form" if media == _FORM else "multipart"}
    if media == "application/json" or "*" in media:
        return {}
    is_json = media.endswith(("+json", "/json"))
    return {"content_type": media} if is_json else {"encoding": "text", "content_type": media}


def _list_style(name: str, style: dict[str, Any], schema: Schema, *, is_swagger: bool) -> dict[str, str]:
    if style.get("style") == "deepObject":
        return {name: "brackets"} if schema.get("type") != "object" else {}
    is_joined = style.get("collectionFormat", "csv") == "csv" if is_swagger else style.get("explode") is False
    return {name: "commas"} if is_joined and style.get("style", "form") == "form" and "items" in schema else {}


def _hole(name: str) -> str:
    return re.sub(r"^(?=[^A-Za-z_])(?=[\w-])|[^\w-]", "_", name)


def _optional(schema: Schema, is_optional: bool) -> Schema:
    return schema | {"required": False} if is_optional else schema
