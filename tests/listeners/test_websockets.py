import pytest
from aiohttp import web
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.support.sidecar import eventually, rule


def chat(upstream, heard):
    async def serve(request):
        socket = web.WebSocketResponse(protocols=["chat"])
        await socket.prepare(request)
        async for message in socket:
            heard.append(message.data)
            if message.data == "bye":
                await socket.close(code=4000, message=b"done")
            else:
                await (
                    socket.send_str("call 13800138000")
                    if isinstance(message.data, str)
                    else socket.send_bytes(message.data)
                )
        return socket

    upstream.on("/ws", serve)


def opened(sidecar, upstream, path="/ws"):
    tls = {"ssl": sidecar.trust} if upstream.origin.startswith("https") else {}
    return connect(upstream.url(path).replace("http", "ws", 1), proxy=sidecar.proxy_url(), subprotocols=["chat"], **tls)


async def test_messages_are_masked_both_ways_and_the_close_is_passed_on(sidecar, bank):
    chat(bank, heard := [])
    await sidecar.start(
        chat=rule(bank.url("/ws").replace("http", "ws"), "GET", mask={"request": ["email"], "response": ["phone"]})
    )

    async with opened(sidecar, bank) as socket:
        await socket.send(["mail nia@ma", "il.example"])
        assert (await socket.recv(), socket.subprotocol) == ("call 138****8000", "chat")
        await socket.send("bye")
        await socket.wait_closed()

    assert (heard, socket.close_code, socket.close_reason) == (["mail n***@mail.example", "bye"], 4000, "done")
    assert (await eventually(sidecar.records))[0]["status"] == 101


async def test_binary_passes_where_no_mask_must_read_it(sidecar, shop):
    await sidecar.start(chat=rule(shop.url("/ws").replace("http", "ws")))
    chat(shop, [])

    async with opened(sidecar, shop) as socket:
        await socket.send(b"\0\xff" * 100_000)
        assert await socket.recv() == b"\0\xff" * 100_000
    assert (await eventually(sidecar.records))[0]["code"] is None


@pytest.mark.parametrize(("path", "status"), [("/other", 403), ("/ws", 302)])
async def test_a_refusal_or_an_upstreams_own_answer_reaches_the_client(sidecar, shop, path, status):
    shop.answers("/ws", status=302)
    await sidecar.start(chat=rule(shop.url("/ws").replace("http", "ws"), "GET"))

    with pytest.raises(InvalidStatus, match=str(status)):
        await opened(sidecar, shop, path)


@pytest.mark.parametrize("fault", ["data_blocked", "not_allowed"])
async def test_a_blocked_message_or_a_changed_rule_closes_the_socket(sidecar, shop, fault):
    chat(shop, heard := [])
    await sidecar.start(
        chat=rule(shop.url("/ws").replace("http", "ws"), "GET", mask={"request": ["email"], "style": "block"})
    )

    async with opened(sidecar, shop) as socket:
        if fault == "not_allowed":
            await sidecar.reload(chat=rule(shop.url("/elsewhere").replace("http", "ws")))
        await socket.send("nia@mail.example")
        with pytest.raises(ConnectionClosed, match=fault):
            await socket.recv()

    assert (heard, socket.close_code) == ([], 1008)
