"""Pillion's HTTP client, against upstreams that write their own bytes."""

import asyncio
import gc
import re
import socket
import struct
from contextlib import AsyncExitStack, suppress

import httpx
import pytest
from websockets.asyncio.client import connect
from wsproto.utilities import generate_accept_token

from pillion.connectors.connection import Connection
from pillion.connectors.dialer import upstream_trust
from pillion.connectors.forwarder import Forwarder
from pillion.core.operation import Effect
from pillion.policy.addresses import AddressScope
from pillion.policy.capability import Timeout
from pillion.protocols.http.request import HttpRequest
from pillion.wire.headers import Headers
from pillion.wire.stream import Stream, read_whole
from pillion.wire.url import Url
from tests.support.raw import AUTH, wire_to
from tests.support.sidecar import eventually, rule, served

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
FORGED = OK + b"Content-Length: 6\r\n\r\nforged"
LARGE = bytes(range(256)) * 96 * 1024  # more than the kernel's buffers hold
either_scheme = pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])


class RawServer:
    """Hands each request's connection to `script` once the head has come. `/next` always gets HELLO."""

    def __init__(self, script):
        self.script, self.heads, self.writers, self.tasks = script, [], [], []

    async def serve(self, reader, writer):
        self.writers.append(writer), self.tasks.append(asyncio.current_task())
        with suppress(OSError, EOFError, asyncio.CancelledError):
            while not writer.is_closing():
                self.heads.append(head := await reader.readuntil(b"\r\n\r\n"))
                await (says(HELLO) if b"/next " in head else self.script)(reader, writer)
        writer.close()

    @property
    def is_deserted(self):
        return all(task.done() for task in self.tasks)

    def count(self, start):
        return sum(head.startswith(start) for head in self.heads)


def says(*pieces, then=None):
    async def script(_, writer):
        for piece in pieces:
            writer.write(piece)
            await writer.drain()
            await asyncio.sleep(0.001)
        if then:
            then(writer)

    return script


def open_connections():
    return [each for each in gc.get_objects() if type(each) is Connection and each.is_open]


def close(writer):
    writer.close()


def reset(writer):
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


async def stalls(*_):
    await asyncio.Event().wait()


@pytest.fixture
async def raw(upstream_ca):
    async with AsyncExitStack() as stack:

        async def start(script, tls=False):
            raw = RawServer(script)
            context = upstream_ca.context_for("localhost") if tls else None
            server = await asyncio.start_server(raw.serve, "127.0.0.1", 0, ssl=context)
            raw.port = server.sockets[0].getsockname()[1]
            raw.url = f"https://localhost:{raw.port}/" if tls else f"http://127.0.0.1:{raw.port}/"
            stack.callback(server.close)
            stack.callback(lambda: [task.cancel() for task in raw.tasks])
            stack.callback(lambda: [writer.transport.abort() for writer in raw.writers])
            return raw

        yield start


@pytest.fixture
def behind(sidecar, raw):
    """Starts an upstream, and a sidecar that lets the agent do anything there."""

    async def start(script, tls=False, **keys):
        upstream = await raw(script, tls)
        await sidecar.start(it=rule(upstream.url + "**", approval="none", **keys))
        return upstream

    return start


@pytest.fixture
def send(sidecar):
    """The forwarder alone, where a test must set the reader's pace, or cancel at an exact step."""
    forwarder = Forwarder(lambda: upstream_trust(sidecar.folder / "upstream-ca.pem"), ())

    def send(url, method="GET", body=b""):
        call = HttpRequest(method=method, url=Url.parse(url), headers=Headers(), body=body)
        effect = Effect.READ if method == "GET" else Effect.WRITE
        return forwarder.send(call, effect, AddressScope.of(call.url.host), Timeout())

    send.forwarder = forwarder
    yield send
    forwarder.close_idle(0)


async def tunnels(reader, writer, port, accepting=b"HTTP/1.1 200 Connection established\r\n\r\n"):
    async def copy(source, target):
        with suppress(OSError, RuntimeError):
            while data := await source.read(65536):
                target.write(data)
                await target.drain()
        target.close()

    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(accepting)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


@either_scheme
async def test_every_way_to_frame_an_answer_gives_its_body(sidecar, behind, tls):
    upstream = await behind(None, tls)
    for script in (
        says(*(bytes([byte]) for byte in HELLO)),
        says(b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 103 Early Hints\r\nX-Aside: 1\r\n\r\n" + HELLO),
        says(CHUNKED, b"2;name=value\r\nhe\r\n3 \r\nllo\r\n0\r\n", b"X-Aside: 1\r\n\r\n"),
        says(b"HTTP/1.1 200\nX-Empty:\nContent-Length: 5 \n\nhello"),
        says(OK + b"\r\nhel", b"lo", then=close),
        says(b"HTTP/1.0 200 OK\r\n\r\nhello", then=close),
    ):
        upstream.script = script
        answer = await sidecar.agent.get(upstream.url)
        assert (answer.status_code, answer.text, answer.headers.get("x-aside")) == (200, "hello", None)
    assert len(upstream.writers) == 2


async def test_a_write_with_a_faulty_answer_is_unknown_and_not_sent_again(sidecar, behind):
    sidecar.configure(breaker="none")
    upstream = await behind(None, timeout={"read": "300ms"})
    scripts = (
        says(then=close),
        says(then=reset),
        says(b"SSH-2.0-OpenSSH\r\n"),
        says(OK + b"Content-Le", then=close),
        says(HELLO[:-1], then=close),
        says(HELLO[:-1]),
        says(b"HTTP/1.1 100 Continue\r\n\r\n"),
        says(b"HTTP/1.1 099 Odd\r\nContent-Length: 3\r\n\r\nodd" + HELLO),
        says(b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n"),
        says(OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"),
        says(OK + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
        says(OK + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"),
        says(OK + b"X-Big: " + b"a" * 70_000),
    )
    for number, upstream.script in enumerate(scripts):
        await sidecar.agent.get(upstream.url + "next")  # so that the write rides a pooled connection
        first, again = [(await sidecar.agent.post(f"{upstream.url}{number}")).json() for _ in range(2)]
        assert "may have happened" in first["detail"] and again["code"] == "outcome_unknown"
    assert upstream.count(b"POST") == len(scripts)
    await eventually(lambda: upstream.is_deserted)


@either_scheme
async def test_an_answer_that_is_cut_is_never_ended_cleanly(sidecar, behind, tls):
    upstream = await behind(None, tls)
    for upstream.script in (
        says(CHUNKED + b"2\r\nhe\r\n", then=close),
        says(CHUNKED + b"2\r\nhe\r\n", b"zz\r\n"),
        says(OK + b"Content-Length: 999999\r\n\r\nhe", then=close),
        says(OK + b"\r\nhe", then=reset),
    ):
        with suppress(httpx.RemoteProtocolError):
            assert (await sidecar.agent.get(upstream.url)).status_code == 502


@either_scheme
async def test_bytes_after_an_answer_never_reach_the_next_call(sidecar, behind, tls):
    upstream = await behind(None, tls)
    for method, pieces, text in (
        ("GET", [HELLO + FORGED], "hello"),
        ("GET", [HELLO + b"H"], "hello"),
        ("GET", [HELLO, FORGED], "hello"),
        ("GET", [CHUNKED + b"0\r\n\r\n" + FORGED], ""),
        ("HEAD", [HELLO], ""),
    ):
        upstream.script = says(*pieces)
        assert (await sidecar.agent.request(method, upstream.url)).text == text
        await eventually(lambda: upstream.is_deserted)
        assert (await sidecar.agent.get(upstream.url + "next")).text == "hello"


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 204), ("GET", 304)])
async def test_a_late_body_where_none_belongs_does_not_answer_the_next_call(sidecar, behind, method, status):
    async def script(reader, writer):
        writer.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n" % (status, len(FORGED)))
        await reader.readuntil(b"\r\n\r\n")
        writer.write(FORGED)

    upstream = await behind(script)

    assert (await sidecar.agent.request(method, upstream.url)).status_code == status
    assert (await sidecar.agent.get(upstream.url + "next")).text == "hello"


async def test_a_read_on_a_connection_that_died_is_sent_once_more(sidecar, behind):
    upstream = await behind(says(then=reset))
    await asyncio.gather(*(sidecar.agent.get(upstream.url + "next") for _ in range(4)))

    assert (await sidecar.agent.get(upstream.url)).json()["retryable"]
    assert upstream.count(b"GET / ") == 2


async def test_a_get_that_a_rule_calls_a_write_is_sent_once(sidecar, behind):
    upstream = await behind(says(then=reset), effect="write")
    await sidecar.agent.get(upstream.url + "next")

    assert "may have happened" in (await sidecar.agent.get(upstream.url)).text
    assert upstream.count(b"GET / ") == 1


@either_scheme
@pytest.mark.parametrize("end", [close, reset])
async def test_a_write_does_not_ride_a_connection_that_died_while_idle(sidecar, behind, tls, end):
    upstream = await behind(says(HELLO, then=end), tls)
    await sidecar.agent.get(upstream.url)
    await eventually(lambda: upstream.is_deserted)

    assert (await sidecar.agent.post(upstream.url + "next")).text == "hello"


@either_scheme
@pytest.mark.parametrize("retry", ["none", {}], ids=["streamed", "whole"])
async def test_an_early_answer_to_a_large_upload_is_passed_on(sidecar, behind, tls, retry):
    async def script(reader, writer):
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
        await stalls()

    sidecar.configure(max_body="32MB")
    upstream = await behind(script, tls, retry=retry)

    assert (await sidecar.agent.post(upstream.url, content=LARGE)).text == "no"
    assert (await sidecar.agent.get(upstream.url + "next")).text == "hello"


async def test_a_connection_whose_answer_began_before_its_request_ended_is_not_used_again(raw, send):
    async def script(reader, writer):
        writer.write(HELLO[:-1])
        await reader.readuntil(b"0\r\n\r\n")
        writer.write(HELLO[-1:])

    async def slowly():
        await eventually(lambda: any(each.status for each in open_connections()))
        yield b"late"

    upstream = await raw(script)
    await send(upstream.url, "POST", Stream(slowly()))
    await send(upstream.url + "next")

    assert len(upstream.writers) == 2


async def test_an_upload_that_is_not_read_holds_the_agent_back_and_times_out(sidecar, behind):
    upstream = await behind(stalls, retry="none", timeout={"read": "500ms"})
    async with wire_to(sidecar.port) as wire:
        wire.send(f"POST {upstream.url} HTTP/1.1", AUTH, f"Content-Length: {2 * len(LARGE)}", body=2 * LARGE)
        answer = await wire.answer()

        assert answer.code == "upstream_timeout" and b"may have happened" in answer.body
        assert wire.writer.transport.get_write_buffer_size()
        wire.writer.transport.abort()


async def test_an_upload_that_the_agent_breaks_off_is_not_ended_for_it(sidecar, behind):
    async def script(reader, _):
        got.set_result(await reader.read())

    got, upstream = asyncio.Future(), await behind(script, retry="none")
    async with wire_to(sidecar.port) as wire:
        wire.send(f"POST {upstream.url} HTTP/1.1", AUTH, "Transfer-Encoding: chunked", body=b"2\r\nhe\r\n")
        await eventually(lambda: upstream.heads)

    assert await got == b"2\r\nhe\r\n"


@either_scheme
async def test_a_slow_reader_holds_the_upstream_back(raw, send, tls):
    upstream = await raw(says(OK + b"\r\n", *[LARGE[: 2**20]] * 24, then=close), tls)
    answer = await send(upstream.url)
    await eventually(lambda: any(not each.link.tcp.is_reading() for each in open_connections()))

    assert not upstream.writers[0].is_closing()
    assert await read_whole(answer.body, len(LARGE)) == LARGE


@either_scheme
@pytest.mark.parametrize("framing", [b"", b"Content-Length: 300000\r\n"], ids=["close", "length"])
async def test_a_slow_reader_gets_the_end_of_an_answer_whose_upstream_has_left(raw, send, tls, framing):
    def leave(writer):
        """Without waiting for the other side's goodbye, as nginx does."""
        with socket.socket(fileno=socket.dup(writer.get_extra_info("socket").fileno())) as twin:
            writer.close()
            twin.shutdown(socket.SHUT_WR)

    upstream = await raw(says(OK + framing + b"\r\n", *[LARGE[:100_000]] * 3, then=leave), tls)
    answer = await send(upstream.url)
    await eventually(lambda: upstream.writers[0].is_closing())

    assert len(await read_whole(answer.body, len(LARGE))) == 300_000


@either_scheme
async def test_a_call_that_is_cancelled_at_any_step_leaves_nothing_behind(raw, send, tls):
    async def script(reader, writer):
        await reader.readexactly(100_000)
        await says(HELLO[:-1], HELLO[-1:])(reader, writer)

    async def cancelled_after(steps):
        call = asyncio.create_task(send(upstream.url, "POST", LARGE[:100_000]))
        for _ in range(steps):
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        return call.cancelled()

    upstream, before, steps = await raw(script, tls), asyncio.all_tasks(), 0
    gc.disable()  # which would close what was forgotten
    try:
        while await cancelled_after(steps):
            steps += 1 + steps // 30
        send.forwarder.close_idle(0)
        await eventually(lambda: upstream.is_deserted and asyncio.all_tasks() <= before)
    finally:
        gc.enable()


@either_scheme
@pytest.mark.parametrize("end", [close, reset])
async def test_an_upstream_that_hangs_up_at_once_fails_at_once(sidecar, tls, end):
    async with await asyncio.start_server(lambda _, writer: end(writer), "127.0.0.1", 0) as server:
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        agent = await sidecar.start(it=rule(url + "*", approval="none"))

        assert {(await agent.post(f"{url}{n}")).json()["code"] for n in range(8)} == {"upstream_failed"}


async def test_tls_runs_inside_the_tls_of_an_upstream_proxy(sidecar, raw):
    upstream = await raw(says(OK + b"\r\n", LARGE, then=close), tls=True)
    proxy = await raw(lambda reader, writer: tunnels(reader, writer, upstream.port), tls=True)
    sidecar.configure(upstream_proxy={"url": proxy.url})
    agent = await sidecar.start(it=rule(upstream.url + "**"))

    assert (await agent.get(upstream.url + "next")).text == "hello"
    assert (await agent.get(upstream.url)).content == LARGE
    assert proxy.count(b"CONNECT localhost:%d " % upstream.port) == 1
    await eventually(lambda: proxy.is_deserted)


async def test_what_comes_in_the_clear_before_tls_is_not_taken_for_the_upstreams(sidecar, raw):
    upstream = await raw(says(HELLO), tls=True)
    proxy = await raw(lambda reader, writer: tunnels(reader, writer, upstream.port, OK + b"\r\n\x81\x06forged"))
    sidecar.configure(upstream_proxy={"url": proxy.url})
    agent = await sidecar.start(it=rule(upstream.url))

    assert "Nothing was sent" in (await agent.get(upstream.url)).text


async def test_a_pooled_connection_is_not_taken_for_the_proxy_once_no_proxy_has_changed(sidecar, raw):
    upstream, proxy = await raw(says(HELLO)), await raw(says(HELLO))
    (sidecar.folder / "proxy").write_text(proxy.url.replace("//", "//user:password@"))
    sidecar.configure(upstream_proxy={"url_file": "proxy", "no_proxy": "127.0.0.1"})
    agent = await sidecar.start(it=rule(upstream.url))
    await agent.get(upstream.url)

    await sidecar.reconfigure(upstream_proxy={"url_file": "proxy"})
    await agent.get(upstream.url)

    assert (len(upstream.heads), len(proxy.heads)) == (1, 1)


async def test_a_connector_is_down_if_the_upstream_proxy_will_not_reach_it(sidecar, raw):
    upstream, proxy = await raw(says(HELLO), tls=True), await raw(says(b"HTTP/1.1 403 Forbidden\r\n\r\n"))
    connectors = {"crm": {"type": "http", "base_url": upstream.url}}
    sidecar.configure(upstream_proxy={"url": proxy.url}, connectors=connectors)
    await sidecar.start(get=served("crm", request={"method": "GET", "path": "/"}))

    async def health():
        return (health := (await sidecar.connector("crm"))["health"]) != "unknown" and health

    assert await eventually(health) == "down"


@pytest.mark.parametrize("early", [b"", b"\x81\x05early"])
@either_scheme
async def test_a_websocket_gets_every_message_of_an_upstream_that_leaves_at_once(sidecar, behind, tls, early):
    async def script(reader, writer):
        key = re.search(rb"(?i)sec-websocket-key: (\S+)", upstream.heads[-1])[1]
        head = b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n"
        await says(head % generate_accept_token(key) + early, b"\x81\x04last\x88\x02\x03\xe8", then=close)(
            reader, writer
        )

    upstream = await behind(script, tls)
    url, trust = upstream.url.replace("http", "ws"), {"ssl": sidecar.trust} if tls else {}
    await sidecar.reload(it=rule(url))
    async with connect(url, proxy=sidecar.proxy_url(), **trust) as websocket:
        assert [message async for message in websocket] == ["early"] * bool(early) + ["last"]
