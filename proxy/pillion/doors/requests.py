"""Reads an HTTP request as a `Call`. What cannot be read becomes the call's fault, so that it is audited too."""

import asyncio
import base64
from contextlib import suppress

from pillion.call import Body, Call, Credentials
from pillion.doors.protocol import IDLE_SECONDS, Exchange, Tunnel
from pillion.policy.addresses import literal_address
from pillion.refusal import Code, Refusal
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, bearer_token, declared_length, end_to_end
from pillion.wire.stream import Chunks, Stream, read_whole
from pillion.wire.url import Url, split_authority

_READ_AT_ONCE = 64 * 1024
_UNREADABLE = Url("http", "unreadable.invalid", 80)


async def read_call(exchange: Exchange) -> Call:
    method, tunnel = exchange.scope["method"], exchange.connection.tunnel
    sent = Headers([(name.decode(), value.decode(errors="replace")) for name, value in exchange.scope["headers"]])
    url, fault = _UNREADABLE, exchange.fault
    body: Body = b""
    try:
        url = _url(exchange, method, tunnel)
        _check(sent, tunnel)
        body = await _body(exchange, sent)
    except Unreadable as error:
        fault = fault or Refusal(Code.BAD_REQUEST, f"This request cannot be read: {error}.")
    except Refusal as refusal:
        fault = refusal
    headers = end_to_end(sent.items())
    headers.popall("host", None)  # RFC 9112 §3.2.2: a proxy writes its own
    headers.popall("expect", None)
    caller = tunnel.caller if tunnel else credentials(exchange, sent.getall("proxy-authorization", []))
    return Call(method=method, url=url, headers=headers, body=body, caller=caller, fault=fault)


def credentials(exchange: Exchange, given: list[str]) -> Credentials:
    if not given:
        address = literal_address((exchange.scope["client"] or ("",))[0].removeprefix("::ffff:"))
        return Credentials(on_loopback=bool(address and address.is_loopback))
    scheme, _, encoded = given[0].partition(" ")
    if len(given) == 1 and scheme.lower() == "basic":
        with suppress(ValueError):
            name, _, token = base64.b64decode(encoded.strip(), validate=True).decode().partition(":")
            return Credentials(token, name or None)
    return Credentials((len(given) == 1 and bearer_token(given[0])) or "")


def _url(exchange: Exchange, method: str, tunnel: Tunnel | None) -> Url:
    target = exchange.target
    if method == "CONNECT":
        host, port = split_authority(target)
        if tunnel or not port:
            raise Unreadable("CONNECT takes a host and a port, and cannot stand in a tunnel")
        return Url("https", host, port)
    if target.startswith("/"):
        if tunnel:
            return Url.at(tunnel.origin.scheme, tunnel.origin.host, tunnel.origin.port, target)
        host, port = exchange.scope["server"] or ("", None)
        return Url.at(exchange.scope["scheme"], host, port or 0, target)
    url = Url.parse(target)
    if tunnel and url.origin != tunnel.origin.origin:
        raise Unreadable("its URL names another host than the tunnel that it came through")
    return url


def _check(sent: Headers, tunnel: Tunnel | None) -> None:
    hosts = sent.getall("host", [])
    if len(hosts) > 1:
        raise Unreadable("it has two Host headers")
    if "\ufffd" in "".join(sent.values()):
        raise Unreadable("one of its headers is not UTF-8")
    for name in filter(None, (*hosts, tunnel.server_name)) if tunnel else ():
        host, port = split_authority(name if name.count(":") < 2 or "[" in name else f"[{name}]")
        if tunnel and (host != tunnel.origin.host or port not in (None, tunnel.origin.port)):
            raise Unreadable("its Host or its TLS server name is not that of the tunnel that it came through")


async def _body(exchange: Exchange, sent: Headers) -> Body:
    length = declared_length(sent)
    if "transfer-encoding" in sent:
        if [coding.lower() for coding in sent.getall("transfer-encoding")] != ["chunked"]:
            raise Unreadable("its Transfer-Encoding is not plainly chunked")
    elif not length:
        return b""
    body = Stream(_chunks(exchange))
    # With Expect, the first read tells the client to go on, so it must wait until the call is allowed.
    return await read_whole(body, length) if length and length <= _READ_AT_ONCE and "expect" not in sent else body


async def _chunks(exchange: Exchange) -> Chunks:
    while not exchange.fault:
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                message = await exchange.receive()
        except TimeoutError:
            break
        if message["type"] != "http.request":
            break
        if message["body"]:
            yield message["body"]
        if not message["more_body"]:
            return
    raise exchange.fault or Refusal(Code.BAD_REQUEST, "The request's body stopped before its end.")
