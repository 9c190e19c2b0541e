"""`python -m drills.fuzz.routes SCHEMATHESIS` runs it on a sidecar's own OpenAPI document, and on its other routes."""

import json
import os
import sys
from pathlib import Path

import uvloop

from drills.stage import stage
from tests.support.sidecar import ENVIRONMENT, TOKENS, run, served

CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance,negative_data_rejection,ignored_auth"
PARAMS = {
    "id": {"type": "string", "minLength": 1, "maxLength": 40},
    "amount": {"type": "number", "minimum": 0, "maximum": 500},
    "tags": {"type": "array", "items": {"type": "string"}, "required": False},
}
ANY = {"oneOf": [{"type": "string"}, {"type": "integer"}, {"type": "array"}, {"type": "object"}]}


def other_routes():
    def operation(headers=(), parameter=None, **properties):
        parameters = [{"name": name, "in": "header", "schema": {"type": "string"}} for name in headers]
        parameters += [{"name": name, "in": "query", "schema": {"type": "string"}} for name in ("wait", "after")]
        parameters += [{"name": parameter, "in": "path", "required": True, "schema": {"type": "string"}}] * bool(
            parameter
        )
        body = {
            "requestBody": {"content": {"application/json": {"schema": {"type": "object", "properties": properties}}}}
        }
        return {"parameters": parameters, "responses": {"default": {"description": ""}}, **(body if properties else {})}

    def one_of(*values):
        return {"anyOf": [{"enum": list(values)}, ANY]}

    name, asks = one_of("order", "free", "named"), ("Prefer", "Idempotency-Key", "Pillion-Callback", "Content-Encoding")
    params = {
        "anyOf": [
            {"type": "object", "properties": {"name": name, "arguments": ANY, "_meta": ANY, "protocolVersion": ANY}},
            ANY,
        ]
    }
    message = {
        "jsonrpc": one_of("2.0"),
        "id": ANY,
        "method": one_of("initialize", "tools/list", "tools/call"),
        "params": params,
    }
    paths = {
        "/invoke": {"post": operation(asks, capability=name, payload=ANY)},
        "/mcp": {"post": operation(("Mcp-Method", "Mcp-Name", "Mcp-Protocol-Version"), **message)},
        "/tasks/{id}": {method: operation(["Prefer"], "id") for method in ("get", "delete")},
        "/subscribe/{name}": {"get": operation(["Last-Event-Id"], "name")},
        "/to/web/read/{rest}": {"get": operation(asks, "rest")},
    }
    return {"openapi": "3.0.3", "info": {"title": "", "version": ""}, "paths": paths}


async def main(schemathesis):
    async with stage(False) as on:
        (on.sidecar.folder / "t.csv").write_text("id,name\n1,a\n")
        (on.sidecar.folder / "routes.json").write_text(json.dumps(other_routes()))
        rules = {
            "order": served(
                "web",
                request={"method": "POST", "path": "/read/{id}"},
                params=PARAMS,
                approval="none",
                budget={"argument": "amount", "max": 1e9, "per": "1h"},
            ),
            "free": served("sheet", sql={"tables": "t"}, loop="none"),
            "named": served(
                "sheet",
                query="SELECT * FROM t WHERE name = :id OR id = :amount OR id = :tags",
                params=PARAMS,
                loop="none",
            ),
        }
        await on.start(
            rules,
            connectors={
                "web": {"type": "http", "base_url": on.origin},
                "sheet": {"type": "spreadsheet", "path": "t.csv"},
            },
        )
        options = "--url", on.sidecar.origin, "-H", f"Authorization: Bearer {TOKENS['bot']}", "--max-examples", "200"
        failed = False
        for document, checks in (f"{on.sidecar.origin}/openapi.json", CHECKS), ("routes.json", "not_a_server_error"):
            ran = await run(schemathesis, "run", document, "--checks", checks, *options, cwd=on.sidecar.folder)
            print(ran.out, ran.err)
            failed |= bool(ran.status)
        print(errors := "\n".join(line for line in on.sidecar.log.splitlines() if '"level": "error"' in line))
        return failed or bool(errors)


os.environ |= ENVIRONMENT
sys.exit(uvloop.run(main(Path(sys.argv[1]).absolute())))
