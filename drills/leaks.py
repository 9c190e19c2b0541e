"""Known values go into every part of a call, through every listener. None may come to rest."""

import base64
import json
from contextlib import suppress
from urllib.parse import quote

import asyncpg
import grpc
import httpx

from pillion.protocols.git.lines import line as pkt_line
from pillion.protocols.grpc.framing import framed
from tests.support.raw import AUTH, wire_to
from tests.support.sidecar import ENVIRONMENT, TOKENS, context, free_port, rule, served

PLANTED = [
    "13912345678",
    "planted.person@mail.example",
    "4539578763621486",
    "DE89370400440532013000",
    "536-90-4399",
    "11010519491231002X",
    "sk-proj-" + "Zq7Lx2Vb9Rt4" * 4,
]
SECRETS = [*ENVIRONMENT.values(), base64.b64encode(f"bot:{TOKENS['bot']}".encode()).decode()]


async def drill(on):
    sidecar, world, grpc_address = on.sidecar, on.world, f"127.0.0.1:{free_port()}"
    world.keeps_bytes, key, anything = True, {"X-Key": {"value_env": "SHOP_KEY"}}, {"v": {"required": False}}
    postgres_port = free_port()
    sidecar.let_bot_assert()
    connectors = {
        "db": {"type": "postgres", "url_env": "POSTGRES_URL"},
        "web": {"type": "http", "base_url": on.origin, "headers": key},
        "llm": {"type": "model", "base_url": f"{on.origin}/echo/200", "model": "m"},
    }
    sidecar.configure(
        audit={"otlp": {"endpoint": on.origin}},
        connectors=connectors,
        grpc={"listen": grpc_address},
        postgres={"listen": f"127.0.0.1:{postgres_port}"},
        log_level="debug",
        debug_context=True,
    )
    await sidecar.spawn(
        {
            "flows": {
                "flow": {
                    "roles": "support",
                    "params": anything,
                    "nodes": {"a": {"type": "call", "capability": "held", "args": {"v": "{{ args.v }}"}}},
                }
            }
        },
        echo=rule(f"{on.origin}/echo/**", approval="none", headers=key, loop="none"),
        waits=rule(f"{on.origin}/echo/201/**"),
        socket=rule(f"ws{on.origin[4:]}/echo/**", "GET", headers=key),
        tool={"match": {"url": f"{on.origin}/echo/200/mcp", "tool": "*"}, "roles": "support", "approval": "none"},
        strict=rule(f"{on.origin}/read/**", params={"v": {"enum": ["a"]}}, effect="read"),
        sql=rule(f"{on.origin}/upload", sql={"dialect": "postgres", "tables": "t"}),
        sent=served("web", request={"method": "POST", "path": "/echo/500/{v}"}, params=anything, approval="none"),
        held=served("web", request={"method": "POST", "path": "/echo/200"}, params=anything),
        judged=served("web", request={"path": "/echo/200"}, params=anything, reflect={"model": "llm"}),
        chat=served("llm"),
        ask=served("db", sql={"tables": ["t"]}),
        memo=rule(f"{on.origin}/echo/202/**", labels=["untrusted"], trusted_fields=["body"], destinations=["v"]),
        repository=rule(f"{on.origin}/echo/200/r.git/**", git={"push": "refs/*", "delete": True}),
        method={"match": {"url": on.origin, "grpc": "echo/200"}, "roles": "support"},
    )
    direct = sidecar.direct()
    for value in PLANTED:
        headers = dict.fromkeys(
            ["x-note", "cookie", "referer", "user-agent", "idempotency-key", "pillion-user-request", "traceparent"],
            value,
        )
        tail, document = (
            f"/{quote(value)}?v={quote(value)}&{quote(value)}=1",
            {"v": value, value: [{"deep": f"see {value}"}]},
        )
        bodies = (
            {"json": document},
            {"data": {"v": value}},
            {"content": value},
            {"files": {value: (value, value.encode())}},
        )
        for number, body in enumerate(bodies):
            for path in "/echo/200", "/echo/500", "/echo/201", "/read", "/nowhere":
                options = {"headers": headers | {"idempotency-key": f"{value} {number}{path}"}, **body}
                await sidecar.agent.post(on.origin + path + tail, **options)
                await direct.post(f"/to/web{path}{tail}&again", **options)
        await sidecar.agent.post(
            f"https://{value.replace('@', '.')}.drill.invalid{tail}", headers=headers, json=document
        )
        await sidecar.agent.get(
            on.origin + "/echo/200" + tail, headers={"prefer": "respond-async", "authorization": f"Bearer {value}"}
        )
        await sidecar.agent.get(
            on.origin + "/echo/200",
            headers={"prefer": "respond-async", "pillion-callback": f"http://drill.invalid{tail}"},
        )
        for sql in f"SELECT '{value}' FROM t", f'SELECT 1 FROM "{value}"', f"SELEC {value}":
            await sidecar.agent.post(f"{on.origin}/upload", content=sql)
        for name in "sent", "held", "judged", "chat", "flow", value:
            message = {
                "jsonrpc": "2.0",
                "id": value,
                "method": "tools/call",
                "params": {"name": name, "arguments": {"v": value}, "_meta": document},
            }
            await direct.post(f"/invoke/{quote(name)}", json={"v": value}, headers=headers)
            await direct.post("/mcp", json=message, headers=headers)
            await sidecar.agent.post(f"{on.origin}/echo/200/mcp", json=message)
            await sidecar.agent.post(f"{on.origin}/echo/200/mcp", json=message | {"method": value})
            await through_grpc(grpc_address, name, value)
        await through_postgres(postgres_port, value)
        await over_http2(on, value, tail, headers, document)
        await sidecar.agent.post(f"{on.origin}/echo/202{tail}", json=document, headers=context(value, value, value))
        deletion = pkt_line(f"{'1' * 40} {'0' * 40} refs/heads/{value}\0push-options".encode()) + b"0000"
        await sidecar.agent.post(
            f"{on.origin}/echo/200/r.git/git-receive-pack",
            content=deletion + pkt_line(value.encode()) + b"0000",
            headers={"content-type": "application/x-git-receive-pack-request"},
        )
        for route in "tasks", "subscribe", "to":
            await direct.get(f"/{route}{tail}")
        await sidecar.client(quote(value, safe=""), quote(value, safe="")).get(on.origin + tail)
        async with on.session.ws_connect(
            on.origin + "/echo/200" + tail, proxy=sidecar.proxy_url(), headers=headers
        ) as socket:
            await socket.send_str(value)
            await socket.receive()
            await socket.close(message=value.encode())
        for line in (
            f"{value} / HTTP/1.1",
            f"GET http://u:{quote(value)}@a.invalid/ HTTP/1.1",
            f"CONNECT {value} HTTP/1.1",
            f"GET / {value}",
        ):
            async with wire_to(sidecar.port) as wire:
                await wire.ask(line, AUTH, f"{value}: {value}")
        for number, task in enumerate((await sidecar.operator.get("/tasks?state=pending")).json()["tasks"]):
            await sidecar.operator.post(
                f"/tasks/{task['task_id']}/{['approve', 'reject'][number % 2]}", json={"note": value}
            )
        await sidecar.operator.get("/audit", params={"format": "csv", "agent": value})
    exported = await on.is_exported()
    places = {
        "the metrics": (await sidecar.operator.get("/metrics")).content,
        "the data folder": sidecar.stored_bytes(),
    }
    await sidecar.stop()
    places |= {"the log": sidecar.log.encode(), "the export": bytes(world.exported_bytes)}
    controls = [b"/nowhere/139****5678" in places[place] for place in ("the data folder", "the export")]
    yield "the search sees what is there", "a masked value is found", all(controls)
    spellings = {
        each.lower().encode() for value in PLANTED + SECRETS for each in (value, quote(value), quote(value, safe=""))
    }
    for place, content in places.items():
        found = [content[max(at - 60, 0) : at + 40] for each in spellings if (at := content.lower().find(each)) >= 0]
        seen = found or f"none in {len(content) // 1000:,} KB, after {len(sidecar.records()):,} calls"
        yield f"no planted value or credential is in {place}", seen, exported and content and not found


async def through_postgres(port, value):
    for user, database in (value, "db"), ("bot", value), ("bot", "db"):
        with suppress(asyncpg.PostgresError):
            client = await asyncpg.connect(
                host="127.0.0.1", port=port, user=user, password=TOKENS["bot"], database=database,
                server_settings={"application_name": value, "options": f"-c pillion.user={value}"},
            )  # fmt: skip
            for statement in (
                [f"SELECT '{value}'::int"],
                [f'SELECT 1 FROM "{value}"'],
                ["SELECT $1::text", value],
                [f"SET x = '{value}'"],
            ):
                with suppress(asyncpg.PostgresError):
                    await client.fetch(*statement)
            await client.close()


async def over_http2(on, value, tail, headers, document):
    options = {
        "http1": False,
        "http2": True,
        "trust_env": False,
        "headers": {"proxy-authorization": f"Bearer {TOKENS['bot']}", "host": on.origin[7:]},
    }
    async with httpx.AsyncClient(base_url=on.sidecar.origin, **options) as client:
        await client.post(f"/echo/200{tail}", json=document, headers=headers)
        message = framed([b"\n" + bytes([len(value)]) + value.encode()])
        for path in "/echo/200", f"/echo/{quote(value)}":
            await client.post(path, content=message, headers=headers | {"content-type": "application/grpc"})


async def through_grpc(address, capability, value):
    fields = {1: capability.encode(), 3: json.dumps({"v": value}).encode()}  # an InvokeRequest
    request = b"".join(bytes([number << 3 | 2, len(text)]) + text for number, text in fields.items())
    async with grpc.aio.insecure_channel(address) as channel:
        with suppress(grpc.aio.AioRpcError):
            await channel.unary_unary("/pillion.v1.Pillion/Invoke")(
                request, metadata=[("authorization", f"Bearer {TOKENS['bot']}")]
            )
