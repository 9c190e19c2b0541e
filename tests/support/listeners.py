"""Calls one capability, `act`, through any listener, so that one test can run through all of them."""

import json
import re
from typing import NamedTuple

import grpc
import psycopg
from aiohttp import web

from pillion.core.refusal import Code
from pillion.listeners.grpc import SERVICE, GrpcListener
from tests.support.sidecar import TOKENS, eventually, free_port, rule, served

LISTENERS = ["proxy", "chunked", "tls", "to", "invoke", "mcp", "proxied mcp", "grpc", "flow"]
TO_A_DATABASE = ["invoke", "mcp", "grpc", "flow", "postgres"]
_ON_A_PORT = "grpc", "postgres"
RESULT = {"phone": "13800138000"}
_ARGUMENTS = {name: {"required": False} for name in ("n", "to", "sql")}


class Reply(NamedTuple):
    text: str

    @property
    def code(self):
        found = re.search(rf'(?:"code": ?"|refused this: |^)({"|".join(Code)})\b', self.text)
        return found and found[1]


class Through:
    def __init__(self, listener, sidecar, upstream):
        self.listener, self.sidecar, self.upstream, self.result = listener, sidecar, upstream, RESULT
        self._own_port = free_port()

    def capability(self, name="act", **keys):
        self.upstream.on(f"/{name}", self._respond)
        if self.listener == "proxied mcp":
            self.upstream.on("/mcp", self._respond)
            return {"match": {"url": self.upstream.url("/mcp"), "tool": name}, "roles": ["support"], **keys}
        if self.listener in ("proxy", "chunked", "tls", "to"):
            return rule(self.upstream.url(f"/{name}"), "POST", **keys)
        return served("shop", request={"method": "POST", "path": f"/{name}"}, params=_ARGUMENTS, **keys)

    async def start(self, others=None, **keys):
        """`keys` are those of `act`; `others` has more capabilities' keys by their names."""
        grpc_listener = {"grpc": {"listen": f"127.0.0.1:{self._own_port}"}} if self.listener == "grpc" else {}
        self.sidecar.configure(connectors={"shop": {"type": "http", "base_url": self.upstream.origin}}, **grpc_listener)
        rules = {name: self.capability(name, **its) for name, its in {"act": keys, **(others or {})}.items()}
        flows = {
            f"{name}_flow": {
                "roles": "support",
                "params": _ARGUMENTS,
                "nodes": {
                    "step": {
                        "type": "call",
                        "capability": name,
                        "args": {each: f"{{{{ args.{each} }}}}" for each in _ARGUMENTS},
                    }
                },
            }
            for name in rules
        }
        await self.sidecar.start({"flows": flows} if self.listener == "flow" else None, **rules)

    @property
    def received(self):
        return [each.json.get("params", {}).get("arguments", each.json) for each in self.upstream.requests]

    async def call(self, name="act", headers=None, /, **arguments):
        sidecar, url = self.sidecar, self.upstream.url(f"/{name}")
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        if self.listener == "grpc":
            return await self._over_grpc(name, arguments, headers or {})
        url, body = {
            "to": (f"{sidecar.origin}/to/shop/{name}", arguments),
            "invoke": (f"{sidecar.origin}/invoke/{name}", arguments),
            "flow": (f"{sidecar.origin}/invoke/{name}_flow", arguments),
            "mcp": (f"{sidecar.origin}/mcp", message),
            "proxied mcp": (self.upstream.url("/mcp"), message),
        }.get(self.listener, (url, arguments))
        content = json.dumps(body).encode()

        async def in_chunks():
            yield content[:3]
            yield content[3:]

        headers = {"content-type": "application/json", **(headers or {})}
        return Reply(
            (
                await sidecar.agent.post(
                    url, content=in_chunks() if self.listener == "chunked" else content, headers=headers
                )
            ).text
        )

    async def query(self, sql):
        """Sends a statement to the `sql` capability `act`."""
        if self.listener != "postgres":
            return await self.call(sql=sql)
        try:
            url = f"postgresql://bot:{TOKENS['bot']}@127.0.0.1:{self._own_port}/act"
            async with await psycopg.AsyncConnection.connect(url, autocommit=True) as client:
                return Reply(str(await (await client.execute(sql)).fetchall()))
        except psycopg.Error as error:
            return Reply(str(error).rpartition("FATAL:  ")[2])

    async def start_on_a_database(self, schema, sql=None, **keys):
        port = {self.listener: {"listen": f"127.0.0.1:{self._own_port}"}} if self.listener in _ON_A_PORT else {}
        self.sidecar.configure(connectors={"db": {"type": "postgres", "url_env": "POSTGRES_URL"}}, **port)
        step = {"type": "call", "capability": "act", "args": {"sql": "{{ args.sql }}"}}
        flow = {"roles": "support", "params": {"sql": {"type": "string"}}, "nodes": {"step": step}}
        rule = served("db", sql={"schema": schema, "tables": ["t"], **(sql or {})}, **keys)
        await self.sidecar.start({"flows": {"act_flow": flow}}, act=rule)

    async def until_decided(self, *given, **arguments):
        async def has_an_outcome():
            return (reply := await self.call(*given, **arguments)).code != "approval_pending" and reply

        return await eventually(has_an_outcome)

    async def _over_grpc(self, name, arguments, headers):
        types = GrpcListener(None)
        async with grpc.aio.insecure_channel(f"127.0.0.1:{self._own_port}") as channel:
            invoke = channel.unary_unary(
                f"/{SERVICE}/Invoke", types._request.SerializeToString, types._response.FromString
            )
            request = types._request(capability=name, payload_json=json.dumps(arguments))
            try:
                return Reply(
                    (
                        await invoke(request, metadata=(("authorization", f"Bearer {TOKENS['bot']}"), *headers.items()))
                    ).result_json
                )
            except grpc.aio.AioRpcError as error:
                return Reply(error.details())

    async def _respond(self, _):
        if "jsonrpc" not in (sent := self.upstream.requests[-1].json):
            return web.json_response(self.result)
        return web.json_response(
            {
                "jsonrpc": "2.0",
                "id": sent["id"],
                "result": {"content": [{"type": "text", "text": json.dumps(self.result)}]},
            }
        )
