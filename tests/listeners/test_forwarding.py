import asyncio
import gzip

import httpx
import pytest
from aiohttp import web

from tests.support.raw import AUTH
from tests.support.sidecar import eventually, rule
from tests.support.upstream import upstream_server


async def test_a_call_arrives_as_it_was_made(wire, shop):
    await wire.ask(f"GET {shop.url('/a/b%20c?x=%7e&y=a+b&x')} HTTP/1.1", "Host: lie", AUTH, "B: 1", "A: 2", "B: 3")

    [seen] = shop.requests
    assert seen.target == "/a/b%20c?x=%7e&y=a+b&x"
    assert list(seen.headers.items()) == [("Host", shop.authority), ("b", "1"), ("a", "2"), ("b", "3")]


async def test_an_answer_keeps_its_bytes_and_repeated_headers(agent, shop):
    packed = gzip.compress(b"hello")
    headers = [("set-cookie", "a=1"), ("content-encoding", "gzip"), ("set-cookie", "b=2"), ("etag", '"7"')]

    async def answer(_):
        return web.Response(body=packed, headers=headers)

    shop.on("/", answer)
    async with agent.stream("GET", shop.url("/")) as got:
        assert b"".join([chunk async for chunk in got.aiter_raw()]) == packed
    assert got.headers.multi_items()[:4] == headers
    assert got.headers["pillion-call-id"]


async def test_hop_by_hop_and_pillions_own_headers_stay_behind(wire, shop):
    extra = "Connection: x-private", "X-Private: 1", "Pillion-Agent: admin", "Authorization: Bearer token-of-bot"
    await wire.ask(f"GET {shop.url('/')} HTTP/1.1", AUTH, *extra)

    assert list(shop.requests[0].headers) == ["Host"]


async def test_connections_are_kept_alive_both_ways(wire, shop):
    for _ in range(3):
        assert (await wire.ask(f"GET {shop.origin} HTTP/1.1", AUTH)).status == 200

    assert len({seen.port for seen in shop.requests}) == 1


async def test_pipelined_requests_are_answered_in_order(wire, shop):
    for name in "abc":
        shop.answers(f"/{name}", name)
        wire.send(f"GET {shop.url('/' + name)} HTTP/1.1", AUTH)

    assert [(await wire.answer()).body for _ in "abc"] == [b"a", b"b", b"c"]


async def test_a_chunked_body_arrives_whole_without_its_trailers(wire, shop):
    body = b"3\r\nabc\r\n2\r\nde\r\n0\r\nX-HTTP-Method-Override: DELETE\r\n\r\n"
    await wire.ask(f"POST {shop.url('/')} HTTP/1.1", AUTH, "Transfer-Encoding: chunked", body=body)

    assert shop.requests[0].body == b"abcde"
    assert "x-http-method-override" not in shop.requests[0].headers


async def test_continue_is_sent_only_for_a_call_that_is_allowed(wire, shop):
    head = AUTH, "Expect: 100-continue", "Content-Length: 2"
    assert (await wire.ask(f"POST {shop.url('/')} HTTP/1.1", *head)).status == 100
    wire.writer.write(b"hi")
    assert (await wire.answer()).status == 201

    refused = await wire.ask("POST http://elsewhere.invalid/ HTTP/1.1", *head)
    assert (refused.status, refused.headers["connection"]) == (403, "close")


async def test_answers_without_a_body_leave_the_connection_usable(wire, shop):
    shop.answers("/page", "12345")
    shop.answers("/none", status=204)

    async def unchanged(request):
        request.transport.write(b"HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\nConnection: close\r\n\r\n")
        request.transport.close()
        return web.Response()

    shop.on("/same", unchanged)
    for method, path, status in ("HEAD", "/page", 200), ("GET", "/none", 204), ("GET", "/same", 304):
        wire.send(f"{method} {shop.url(path)} HTTP/1.1", AUTH)
        answer = await wire.answer(bodiless=True)
        assert (answer.status, answer.headers.get("content-length")) == (status, None if status == 204 else "5")
    assert (await wire.ask(f"GET {shop.url('/page')} HTTP/1.1", AUTH)).body == b"12345"


async def test_an_offer_of_h2c_does_not_cost_the_body(wire, shop):
    offer = "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEA"
    await wire.ask(f"POST {shop.url('/')} HTTP/1.1", AUTH, *offer, "Content-Length: 2", body=b"hi")

    assert shop.requests[0].body == b"hi"
    assert (await wire.ask(f"GET {shop.url('/')} HTTP/1.1", AUTH)).status == 200


async def test_http_1_0_gets_a_stream_without_chunks(wire, shop):
    shop.streams("/", [b"one", finish := asyncio.Event(), b"two"], media="text/plain")
    await wire.ask(f"GET {shop.url('/')} HTTP/1.0", AUTH)
    finish.set()

    assert await wire.reader.read() == b"onetwo"


async def test_events_keep_their_pace(agent, bank):
    bank.streams("/", [b"data: 1\n\n", go_on := asyncio.Event(), b"data: 2\n\n"])

    async with agent.stream("GET", bank.url("/")) as answer:
        chunks = answer.aiter_raw()
        assert await anext(chunks) == b"data: 1\n\n"
        go_on.set()
        assert await anext(chunks) == b"data: 2\n\n"


async def test_a_broken_stream_ends_with_an_error_event_and_an_abort(agent, sidecar, shop):
    shop.streams("/", [b"data: 1\n\n", go_on := asyncio.Event(), None])
    seen = b""

    with pytest.raises(httpx.RemoteProtocolError):
        async with agent.stream("GET", shop.url("/")) as answer:
            async for chunk in answer.aiter_raw():
                seen += chunk
                go_on.set()

    assert seen.startswith(b"data: 1\n\nevent: error\n")
    assert [(r["event"], r["code"]) for r in sidecar.records(event="all")] == [
        ("open", None),
        ("call", "upstream_failed"),
    ]


async def test_a_stream_is_closed_when_its_agent_hangs_up(agent, sidecar, shop):
    shop.streams("/", [b"data: 1\n\n", asyncio.Event()])
    async with agent.stream("GET", shop.url("/")) as answer:
        await anext(answer.aiter_raw())

    [record] = await eventually(sidecar.records)
    assert record["notes"] == {"abandoned": True}


async def test_bodies_over_the_limit_stream_where_no_guard_reads_them(sidecar, shop):
    sidecar.configure(max_body="64KB")
    agent = await sidecar.start(files=rule(shop.url("/**"), approval="none", retry="none"))
    big = bytes(range(256)) * 20_000
    shop.answers("/", big)

    assert (await agent.put(shop.url("/"), content=big)).content == big == shop.requests[0].body


async def test_a_redirect_goes_back_to_the_agent(agent, shop):
    shop.answers("/", status=302, headers={"location": "/elsewhere"})

    assert (await agent.get(shop.url("/"))).headers["location"] == "/elsewhere"
    assert len(shop.requests) == 1


async def test_an_ipv6_upstream_is_reached(sidecar):
    async with upstream_server(host="::1") as upstream:
        agent = await sidecar.start(v6=rule(upstream.url("/"), "GET"))

        assert (await agent.get(upstream.url("/"))).status_code == 200
        assert upstream.requests[0].headers["host"] == upstream.authority


async def test_a_header_with_a_control_character_does_not_leave_the_agent_unanswered(agent, shop):
    async def garbled(request):
        request.transport.write(b"HTTP/1.1 200 OK\r\nX-Odd: a\x01b\r\nContent-Length: 0\r\n\r\n")
        request.transport.close()
        return web.Response()

    shop.on("/", garbled)
    assert (await agent.get(shop.url("/"))).json()["code"] == "upstream_failed"


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        (["GET {url} HTTP/1.1", "Host: a", "Host: b"], "bad_request"),
        (["POST {url} HTTP/1.1", "Content-Length: 1", "Transfer-Encoding: chunked"], "bad_request"),
        (["POST {url} HTTP/1.1", "Content-Length: 1", "Content-Length: 2"], "bad_request"),
        (["POST {url} HTTP/1.1", "Transfer-Encoding: gzip, chunked"], "bad_request"),
        (["GET {url} HTTP/1.1", "Bad Name: 1"], "bad_request"),
        (["GET {url} HTTP/1.1", "X-Latin: \udce9"], "bad_request"),
        (["GET {url}%zz HTTP/1.1"], "bad_request"),
        (["GET ftp://host.invalid/ HTTP/1.1"], "bad_request"),
        (["GET http://user:pw@host.invalid/ HTTP/1.1"], "bad_request"),
        (["\x16\x03\x01 nonsense"], "bad_request"),
        (["GET {url} HTTP/1.1", "X-Big: " + "a" * 70_000], "too_large"),
        (["GET {url} HTTP/1.1", "X-Big: " + "a" * 3_000_000], "too_large"),
    ],
    ids=lambda value: str(value)[:60],
)
async def test_what_cannot_be_read_is_refused_and_audited(wire, sidecar, shop, lines, code):
    answer = await wire.ask(lines[0].format(url=shop.url("/")), AUTH, *lines[1:])

    assert answer.code == code
    assert [record["call_id"] for record in sidecar.records()] == [answer.headers["pillion-call-id"]]
    assert not shop.requests


async def test_a_body_with_broken_chunks_is_refused(sidecar, shop, wire):
    await sidecar.reload(shop=rule(shop.url("/"), approval="none"))
    answer = await wire.ask(
        f"POST {shop.url('/')} HTTP/1.1", AUTH, "Transfer-Encoding: chunked", body=b"1\r\na\r\nzz\r\n"
    )

    assert answer.code == "bad_request"
    assert not shop.requests


async def test_a_refusal_is_a_problem_that_sdks_understand(agent):
    answer = await agent.get("https://elsewhere.invalid/")

    problem = answer.json()
    assert (answer.status_code, answer.headers["content-type"]) == (403, "application/problem+json")
    assert (problem["code"], problem["retryable"], problem["message"]) == ("not_allowed", False, problem["detail"])
    assert problem["call_id"] == answer.headers["pillion-call-id"]
    assert answer.headers["x-should-retry"] == "false"
    assert answer.headers["proxy-status"].startswith("pillion; error=http_request_denied")


async def test_a_read_is_dropped_when_its_agent_hangs_up(wire, sidecar, shop):
    shop.stalls("/")
    wire.send(f"GET {shop.url('/')} HTTP/1.1", AUTH)
    await shop.arrived.wait()
    wire.writer.close()

    [record] = await eventually(sidecar.records, within=3)
    assert (record["status"], record["notes"]) == (499, {"abandoned": True})


async def test_a_cut_stream_is_a_reset_for_http_1_0(wire, shop):
    shop.streams("/", [b"one", cut := asyncio.Event(), None], media="text/plain")
    await wire.ask(f"GET {shop.url('/')} HTTP/1.0", AUTH)
    cut.set()

    with pytest.raises(ConnectionResetError):
        await wire.reader.read()


async def test_an_event_stream_may_be_quiet_for_longer_than_an_answer(sidecar, shop):
    agent = await sidecar.start(events=rule(shop.url("/events"), timeout={"read": "200ms", "idle": "20s"}))
    shop.streams("/events", [b": hello\n\n", later := asyncio.Event(), b"data: 1\n\n"])
    asyncio.get_running_loop().call_later(0.6, later.set)

    assert (await agent.get(shop.url("/events"))).text.endswith("data: 1\n\n")


async def test_a_client_that_stalls_in_its_body_is_refused_and_dropped(wire, shop, monkeypatch):
    monkeypatch.setattr("pillion.listeners.protocol.IDLE_SECONDS", 0.1)

    answer = await wire.ask(f"POST {shop.url('/')} HTTP/1.1", AUTH, "Content-Length: 100", body=b"{")

    assert (answer.code, await asyncio.wait_for(wire.reader.read(), 5), shop.requests) == ("bad_request", b"", [])
