import asyncio
import base64
import os
from contextlib import asynccontextmanager, closing, suppress

import pytest
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import (
    ConnectionTerminated,
    DataReceived,
    RequestReceived,
    ResponseReceived,
    StreamEnded,
    TrailersReceived,
)
from hyperframe.frame import GoAwayFrame

from tests.support.sidecar import TOKENS, code_of, rule


@pytest.fixture
def client(sidecar):
    return lambda: sidecar._client(proxy=sidecar.proxy_url(), verify=sidecar.trust, http2=True)


async def test_httpx_is_guarded_over_http2_in_front_of_an_upstream_without_it(sidecar, bank, client):
    bank.answers("/me", {"phone": "13800138000"})
    bank.answers("/large", content := os.urandom(3_000_000), media="application/octet-stream")
    await sidecar.start(
        me=rule(bank.url("/me"), "GET", mask={"response": "phone"}),
        large=rule(bank.url("/large"), approval="none", retry="none"),
    )
    agent = client()

    async def pieces():
        yield content

    answers = await asyncio.gather(*(agent.get(bank.url("/me")) for _ in range(50)))
    assert {(each.http_version, each.json()["phone"]) for each in answers} == {("HTTP/2", "138****8000")}
    assert (await agent.post(bank.url("/large"), content=pieces())).content == content == bank.requests[-1].body
    assert (await agent.head(bank.url("/large"))).headers["content-length"] == "3000000"
    assert [
        code_of(each)
        for each in (
            await agent.get(bank.url("/no")),
            await agent.get(bank.url("/me"), headers={"host": "other.example"}),
        )
    ] == ["not_allowed", "bad_request"]


async def test_curl_speaks_http2_with_and_without_tls_and_sees_a_cut(sidecar, agent, shop, bank):
    bank.streams("/cut", [b"half", None], media="text/plain")
    for url, *options in (bank.url("/a"), "--http2"), (shop.url("/a"), "--http2-prior-knowledge", "--proxytunnel"):
        ran = await sidecar.cli("exec", "--agent", "bot", "--", "curl", "-s", "-w", "%{http_version}", *options, url)
        assert ran.out == '{"count": 1}2'
    assert (await sidecar.cli("exec", "--agent", "bot", "--", "curl", "-s", "--http2", bank.url("/cut"))).status


class Peer:
    """One end of a connection in h2, which breaks any rule that a test wants it to."""

    def __init__(self, reader, writer, is_client):
        lax = {"validate_outbound_headers": False, "normalize_outbound_headers": False}
        self.reader, self.writer, self.h2, self.pending = (
            reader,
            writer,
            H2Connection(H2Configuration(is_client, "utf-8", **lax)),
            [],
        )
        self.h2.initiate_connection()

    def ask(self, origin, path="/", method="GET", *more, end=True):
        stream = self.h2.get_next_available_stream_id()
        credentials = "proxy-authorization", "Basic " + base64.b64encode(f"bot:{TOKENS['bot']}".encode()).decode()
        scheme, _, authority = origin.partition("://")
        self.h2.send_headers(
            stream,
            [(":method", method), (":scheme", scheme), (":authority", authority), (":path", path), credentials, *more],
            end,
        )
        return stream

    async def until(self, *kinds):
        async with asyncio.timeout(20):
            while True:
                self.writer.write(self.h2.data_to_send())
                while self.pending:
                    if isinstance(event := self.pending.pop(0), kinds):
                        return event
                if not (data := await self.reader.read(65536)):
                    return None
                self.pending += self.h2.receive_data(data)


@pytest.fixture
async def peer(sidecar, agent):
    peer = Peer(*await asyncio.open_connection("127.0.0.1", sidecar.port), True)
    yield peer
    peer.writer.close()


@asynccontextmanager
async def http2_upstream(answer):
    async def serve(reader, writer):
        peer = Peer(reader, writer, False)
        with closing(writer), suppress(OSError):
            while request := await peer.until(RequestReceived):
                answer(peer, request)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_trailers_are_masked_and_a_graceful_goaway_loses_no_response(sidecar, peer):
    def answer(upstream, request):
        upstream.writer.write(upstream.h2.data_to_send() + GoAwayFrame(0, request.stream_id).serialize())
        upstream.h2.send_headers(request.stream_id, [(":status", "200")])
        upstream.h2.send_data(request.stream_id, b"whole")
        upstream.h2.send_headers(request.stream_id, [("owner", "13800138000")], True)

    async with http2_upstream(answer) as origin:
        await sidecar.reload(any=rule(f"{origin}/**", "GET", mask={"response": "phone"}))
        for _ in range(2):
            peer.ask(origin)
            assert (await peer.until(DataReceived)).data == b"whole"
            assert (await peer.until(TrailersReceived)).headers == [("owner", "138****8000")]


@pytest.mark.parametrize(
    ("error", "repeat", "seen"), [(ErrorCodes.REFUSED_STREAM, "502", 2), (ErrorCodes.INTERNAL_ERROR, "409", 1)]
)
async def test_a_write_is_sent_again_only_if_its_stream_was_refused(sidecar, peer, error, repeat, seen):
    requests = []

    def answer(upstream, request):
        requests.append(request)
        upstream.h2.reset_stream(request.stream_id, error)

    async with http2_upstream(answer) as origin:
        await sidecar.reload(any=rule(f"{origin}/**", approval="none"))
        for status in "502", repeat:
            peer.ask(origin, "/pay", "POST")
            assert dict((await peer.until(ResponseReceived)).headers)[":status"] == status
        assert min(len(requests), 2) == seen


@pytest.mark.parametrize(
    "parts", [("/", "GET /admin HTTP/1.1"), ("/", "get"), ("/", "GET", ("a(b", "c")), ("/", "GET", ("a", "b\r\nc: d"))]
)
async def test_nothing_can_be_smuggled_into_http1(shop, peer, parts):
    peer.ask(shop.origin, *parts)
    event = await peer.until(ResponseReceived, ConnectionTerminated)
    assert (isinstance(event, ConnectionTerminated) or dict(event.headers)[":status"] == "400") and not shop.requests


async def test_a_flood_of_resets_or_an_endless_head_ends_the_connection(sidecar, shop, peer):
    for _ in range(600):
        peer.h2.reset_stream(peer.ask(shop.origin))
    assert (await peer.until(ConnectionTerminated)).error_code == ErrorCodes.ENHANCE_YOUR_CALM

    other = Peer(*await asyncio.open_connection("127.0.0.1", sidecar.port), True)
    other.ask(shop.origin, "/", "GET", *[("a", "b" * 3000)] * 30)
    assert await other.until(ConnectionTerminated)
    other.writer.close()


async def test_a_stream_that_is_not_read_holds_up_no_other(shop, peer):
    shop.answers("/large", b"x" * 5_000_000)
    peer.h2.increment_flow_control_window(10**6)
    peer.ask(shop.origin, "/large")
    await peer.until(DataReceived)
    small = peer.ask(shop.origin)
    assert (await peer.until(StreamEnded)).stream_id == small
