"""Reads an HTTP request as a `Call`. What cannot be read becomes the call's fault, so that it is audited too."""

import base64
from contextlib import suppress
from dataclasses import KW_ONLY
from functools import lru_cache

from pillion.core.call import Call
from pillion.core.caller import NO_TOKEN, Assertions, Credentials
from pillion.core.refusal import Code, Refusal
from pillion.listeners.exchange import Exchange, OpenedTunnel
from pillion.listeners.options import asserting, options_in
from pillion.policy.addresses import literal_address
from pillion.protocols.http.request import HttpRequest
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers, bearer_token, declared_length, end_to_end
from pillion.wire.stream import Body, Chunks, Stream, read_whole
from pillion.wire.url import Url, split_authority
from pillion.wire.values import frozen

_READ_AT_ONCE = 64 * 1024
_UNREADABLE = Url("http", "unreadable.invalid", 80)


@frozen
class HttpCall(Call):
    """A call as it came over HTTP, before a route has found another operation in it."""

    _: KW_ONLY
    operation: HttpRequest
    host: str | None = None  # the name under which the agent reached Pillion


async def read_call(exchange: Exchange) -> HttpCall:
    method, tunnel = exchange.scope["method"], exchange.tunnel
    sent = Headers([(name.decode(), value.decode(errors="replace")) for name, value in exchange.scope["headers"]])
    url, fault = _UNREADABLE, exchange.fault
    body: Body = b""
    try:
        url = _url(exchange, method, tunnel, sent.get("host", ""))
        _check(sent, tunnel)
        body = await _body(exchange, sent)
    except Unreadable as error:
        fault = fault or Refusal(Code.BAD_REQUEST, f"This request cannot be read: {error}.")
    except Refusal as refusal:
        fault = refusal
    headers = end_to_end(sent)
    headers.popall("host", None)  # RFC 9112 §3.2.2: a proxy writes its own
    headers.popall("expect", None)
    return HttpCall(
        operation=HttpRequest(
            method=method, url=url, headers=headers, body=body, is_http2=exchange.scope["http_version"] == "2"
        ),
        caller=asserting(
            tunnel.caller if tunnel else credentials(exchange, sent.getall("proxy-authorization", [])), sent
        ),
        options=options_in(sent),
        fault=fault,
        host=sent.get("host"),
    )


def credentials(exchange: Exchange, given: list[str]) -> Credentials:
    source = (exchange.scope["client"] or ("",))[0].removeprefix("::ffff:")
    if not given:
        return _credentials(None, source)
    return _credentials(given[0] if len(given) == 1 else "", source)  # two are as bad as a wrong one


@lru_cache(maxsize=64)
def _credentials(header: str | None, source: str) -> Credentials:
    address = literal_address(source)
    on_loopback = bool(address and address.is_loopback)
    if header is None:
        return Credentials(on_loopback=on_loopback, source=source)
    scheme, _, encoded = header.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            username, _, token = base64.b64decode(encoded.strip(), validate=True).decode().partition(":")
            name, assertions = Assertions.from_username(username)
            is_default_agent = token == NO_TOKEN and any(assertions)
            return Credentials(None if is_default_agent else token, name or None, on_loopback, source, assertions)
    return Credentials(bearer_token(header) or "", source=source)


def _url(exchange: Exchange, method: str, tunnel: OpenedTunnel | None, host_header: str) -> Url:
    target = exchange.target
    if method == "CONNECT":
        host, _, port_text = target.rpartition(":")
        host, port = split_authority(f"{_bracketed(host)}:{port_text}")
        if tunnel or not port:
            raise Unreadable("CONNECT takes a host and a port, and cannot stand in a tunnel")
        return Url("https", host, port)
    if target.startswith("/"):
        if tunnel:
            return Url.at(tunnel.origin.scheme, tunnel.origin.host, tunnel.origin.port, target)
        host, port = exchange.scope["server"] or ("", None)
        return Url.at(exchange.scope["scheme"], host, port or 0, target)
    if host_header.startswith("["):
        target = target.replace(f"//{host_header.replace('[', '').replace(']', '')}/", f"//{host_header}/", 1)
    url = Url.parse(target)
    if tunnel and url.origin != tunnel.origin.origin:
        raise Unreadable("its URL names another host than the tunnel that it came through")
    return url


def _bracketed(host: str) -> str:
    """Puts brackets around an IPv6 address. httpx leaves them off in a request's target, and TLS has none."""
    return host if host.count(":") < 2 or "[" in host else f"[{host}]"


def _check(sent: Headers, tunnel: OpenedTunnel | None) -> None:
    hosts = sent.getall("host", [])
    if len(hosts) > 1:
        raise Unreadable("it has two Host headers")
    if "\ufffd" in "".join(sent.values()):
        raise Unreadable("one of its headers is not UTF-8")
    for name in filter(None, (*hosts, tunnel.server_name)) if tunnel else ():
        host, port = split_authority(_bracketed(name))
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
    while (message := await exchange.receive())["type"] == "http.request":
        if message["body"]:
            yield message["body"]
        if not message["more_body"]:
            return
    raise exchange.fault or Refusal(Code.BAD_REQUEST, "The request's body stopped before its end.")
