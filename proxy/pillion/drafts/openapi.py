"""Capabilities from an OpenAPI 3 or Swagger 2 document."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, unquote

from pillion.drafts.writing import capability, comment, fresh_name
from pillion.policy.arguments import Params
from pillion.protocols.models.providers import is_model_path

_METHODS = ("get", "head", "post", "put", "patch", "delete")
_KEPT = "type description enum format pattern minimum maximum minLength maxLength minItems maxItems".split()
_DEEPEST = 3


class OpenApi:
    """Raises `ValueError` with what is wrong."""

    def __init__(self, document: Any) -> None:
        if not isinstance(document, dict) or not document.keys() & {"openapi", "swagger"}:
            raise ValueError('it is not an OpenAPI document: it has no "openapi" or "swagger"')
        self._document = document

    @property
    def server(self) -> str:
        document = self._document
        if "host" in document:
            scheme = "https" if "https" in (schemes := document.get("schemes") or ["https"]) else schemes[0]
            return f"{scheme}://{document['host']}{document.get('basePath', '')}"
        first = (document.get("servers") or [{}])[0]
        defaults = {name: each.get("default") for name, each in first.get("variables", {}).items()}
        return re.sub(r"\{(\w+)\}", lambda hole: str(defaults.get(hole[1])), first.get("url", ""))

    def draft(self, role: str, base_url: str | None, connector: str | None) -> str:
        base = (base_url or self.server).rstrip("/")
        if not connector and not re.match("https?://", base):
            raise ValueError("it names no absolute server; give one with --base-url")
        lines = [
            comment(
                f"Drafted from {self._document.get('info', {}).get('title', 'OpenAPI')}. Delete what is not needed."
            )
        ]
        lines += [comment(f"In sidecar.yaml: connectors: {{{connector}: {{type: http, base_url: {base}}}}}")] * bool(
            connector
        )
        lines += ["version: 1", "capabilities:"]
        names: set[str] = set()
        seen: set[tuple[str, str]] = set()
        for path, method, operation in self._operations():
            if (shape := (method, re.sub(r"\{.*?\}", "*", path))) in seen and not connector:
                continue
            seen.add(shape)
            names.add(name := fresh_name(str(operation.get("operationId") or f"{method} {path}"), names))
            keys: dict[str, Any] = {
                "description": _sentence(operation.get("summary") or operation.get("description") or name)
            }
            if connector:
                keys |= {"connector": connector, **self._request(path, method, operation)}
            else:
                keys["match"] = {"method": method.upper(), "url": base + _template(path)}
            if method == "post" and is_model_path(base + path):
                keys |= {"effect": "read", "timeout": {"read": "120s"}}
            lines += capability(name, keys | {"roles": [role]})
        if not names:
            raise ValueError("it has no operations")
        return "\n".join(lines)

    def _operations(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        for path, item in (self._document.get("paths") or {}).items():
            item = self._resolved(item) if path.startswith("/") else {}
            for method in (each for each in _METHODS if each in item):
                parameters = [*item.get("parameters", ()), *item[method].get("parameters", ())]
                yield path, method, item[method] | {"parameters": list(map(self._resolved, parameters))}

    def _request(self, path: str, method: str, operation: dict[str, Any]) -> dict[str, Any]:
        request: dict[str, Any] = {"method": method.upper(), "path": _template(path)}
        params = {name: {"type": "string"} for name in re.findall(r"\{(.*?)\}", request["path"])}
        sent = self._resolved(operation.get("requestBody", {}))
        content, is_needed = sent.get("content", {}), sent.get("required")
        media = next((name for name in content if "json" in name), next(iter(content), ""))
        body = content.get(media, {}).get("schema")
        for parameter in operation["parameters"]:
            name, place = parameter.get("name"), parameter.get("in")
            if place == "body":
                body, is_needed = parameter.get("schema"), parameter.get("required")
            elif place in ("path", "query", "formData"):
                schema = self._schema(parameter.get("schema", parameter) | _described(parameter), 0)
                params[_hole(name) if place == "path" else name] = _optional(
                    schema, not (place == "path" or parameter.get("required"))
                )
                request.setdefault("query", []).append(name) if place == "query" and method != "get" else None
                media = "form" if place == "formData" else media
        asked = parse_qsl(path.partition("#")[0].partition("?")[2], keep_blank_values=True)
        if fixed := {name: value for name, value in asked if name not in params and "{" not in value}:
            request |= {"fixed": fixed, "query": [*request.get("query", ()), *fixed]}
        shape = self._resolved(body)
        if method in ("get", "head") or (shape.get("properties") == {} and shape.get("additionalProperties") is False):
            body = None
        whole = self._schema(body, 0) if body else {}
        if whole.get("properties") and params.keys().isdisjoint(whole["properties"]) and method != "delete":
            params |= {
                n: _optional(each, n not in whole.get("required", ())) for n, each in whole["properties"].items()
            }
        elif body:
            name = request["body_from"] = fresh_name("body", params)
            params[name] = _optional(whole, not (is_needed or whole.get("required")))
        request |= {"encoding": "form"} if "form" in media else {}
        return {"request": request, **({"params": params} if params else {})}

    def _schema(self, written: Any, depth: int) -> dict[str, Any]:
        """Converts the plain parts of an OpenAPI schema. What is left out only makes the draft accept more."""
        source = self._resolved(written)
        schema = {key: source[key] for key in _KEPT if source.get(key) is not None} | _described(source)
        if source.get("nullable") or schema.get("type") == "file":
            schema = _described(source)
        if depth < _DEEPEST:
            for part in [self._schema(each, depth + 1) for each in source.get("allOf", ())]:
                schema["properties"] = schema.get("properties", {}) | part.get("properties", {})
            for name, each in source.get("properties", {}).items():
                if not self._resolved(each).get("readOnly"):
                    schema.setdefault("properties", {})[str(name)] = self._schema(each, depth + 1)
            if isinstance(required := source.get("required"), list) and "properties" in schema:
                schema["required"] = [name for name in required if name in schema["properties"]]
            schema |= {"items": self._schema(source["items"], depth + 1)} if "items" in source else {}
        try:
            Params.parse({"it": {key: value for key, value in schema.items() if key in _KEPT}})
        except (ValueError, TypeError):
            return _described(source)
        return schema

    def _resolved(self, item: Any) -> dict[str, Any]:
        for _ in range(16):
            if not isinstance(item, dict) or not isinstance(reference := item.get("$ref"), str):
                return item if isinstance(item, dict) else {}
            item = self._document if reference.startswith("#/") else {}
            for step in reference.split("/")[1:]:
                item = item.get(unquote(step).replace("~1", "/").replace("~0", "~")) if isinstance(item, dict) else {}
        return {}


def _template(path: str) -> str:
    """Returns the URL pattern for an OpenAPI path.

    Some documents tell operations apart by a query or a fragment in the path.
    """
    return re.sub(r"\{(.*?)\}", lambda hole: f"{{{_hole(hole[1])}}}", re.split("[?#]", path)[0]).replace(" ", "%20")


def _hole(name: str) -> str:
    return re.sub(r"^(?=\d)|[^\w-]", "_", name)


def _sentence(text: Any) -> str:
    return " ".join(str(text).strip().partition("\n\n")[0].split())[:200]


def _described(source: dict[str, Any]) -> dict[str, Any]:
    return {"description": _sentence(source["description"])} if source.get("description") else {}


def _optional(schema: dict[str, Any], is_optional: bool) -> dict[str, Any]:
    return schema | {"required": False} if is_optional else schema
