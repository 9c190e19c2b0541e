"""Accepts PostgreSQL clients: TLS, the login, the choice of a capability, and requests to cancel."""

import asyncio
import logging
import os
import re
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from ipaddress import ip_address

from pillion.connectors.databases.postgres import Postgres
from pillion.connectors.databases.postgres_session import PostgresSession
from pillion.core.call import Call
from pillion.core.caller import NO_TOKEN, Assertions, Credentials, Principal
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.listeners.crowding import CROWD
from pillion.listeners.postgres.session import Session, error_for
from pillion.listeners.postgres.statements import Statements
from pillion.pipeline import Pipeline
from pillion.policy.rules import Agent
from pillion.policy.served import SqlCapability
from pillion.protocols.postgres.messages import Body, Inbox, message, report
from pillion.protocols.postgres.rows import Rows
from pillion.protocols.served import ServedCall
from pillion.wire.errors import Unreadable
from pillion.wire.headers import Headers

MAX_CLIENTS = 100
_LOGIN_WITHIN, _LONGEST_LOGIN = 10, 16384
_VERSION_3, _CANCEL, _TLS, _GSS = 3, 80877102, 80877103, 80877104
_ASSERTION = re.compile(r"(?:^|\s)(?:-c\s?|--)pillion\.(\w+)=((?:\\.|[^\s\\])*)")

logger = logging.getLogger(__name__)


class PostgresListener:
    def __init__(self, current: Callable[[], Pipeline], tls: ssl.SSLContext | None) -> None:
        self._current, self._tls = current, tls
        self._clients: set[asyncio.Task[None]] = set()
        self._by_key: dict[bytes, PostgresSession | None] = {}

    @asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        server = await asyncio.start_server(self._accept, sock=listener)
        try:
            yield
        finally:
            server.close()
            for client in self._clients:
                client.cancel()
            await asyncio.gather(*self._clients, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.add(client := asyncio.create_task(self._serve(reader, writer)))
        client.add_done_callback(self._clients.discard)
        client.add_done_callback(lambda _: CROWD.leave(writer))
        since = time.monotonic()
        CROWD.join(writer, writer.transport, lambda: since)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError):
            try:
                async with asyncio.timeout(_LOGIN_WITHIN):
                    if not (parameters := await self._start_up(reader, writer)):
                        return
                    writer.write(message(b"R", (3).to_bytes(4)))  # the password as it is, since a token may be a JWT
                    _, password = await (inbox := Inbox(reader, _LONGEST_LOGIN)).take()
                CROWD.leave(writer)
                caller = _caller(parameters, Body(password).text(), writer.get_extra_info("peername")[0])
                await self._session(caller, parameters.get("database") or caller.name or "", inbox, writer)
            except Refusal as refusal:
                writer.write(error_for(refusal, "FATAL", "28P01" if refusal.code is Code.UNKNOWN_AGENT else "42501"))
            except Unreadable as error:
                writer.write(report(b"E", "FATAL", "08P01", f"{Code.BAD_REQUEST}: This cannot be read: {error}."))

    async def _start_up(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> dict[str, str] | None:
        """Returns the client's parameters, or None if it came only to cancel a statement."""
        is_encrypted = False
        while True:
            if not 8 <= (length := int.from_bytes(await reader.readexactly(4))) <= _LONGEST_LOGIN:
                raise Unreadable("this port speaks PostgreSQL's protocol")
            code = (body := Body(await reader.readexactly(length - 4))).number(4)
            if code == _CANCEL:
                if (session := self._by_key.get(body.rest())) and not session.is_in_step:
                    await session.cancel()
                return None
            if code not in (_TLS, _GSS):
                break
            if code == _TLS and self._tls and not is_encrypted:
                if reader._buffer:  # type: ignore[attr-defined]  # it would pass for something that was encrypted
                    raise Unreadable("data came before the TLS handshake")
                writer.write(b"S")
                await writer.start_tls(self._tls)
                is_encrypted = True
            else:
                writer.write(b"N")
        if code >> 16 != _VERSION_3:
            raise Unreadable("only version 3 of the protocol is supported")
        if self._tls and not is_encrypted:
            raise Refusal(Code.BAD_REQUEST, "This listener requires TLS. Connect with sslmode=verify-full.")
        if code & 0xFFFF:  # a later minor version
            writer.write(message(b"v", (_VERSION_3 << 16).to_bytes(4), bytes(4)))
        return {"user": ""} | {name: body.text() for name in iter(body.text, "")}

    async def _session(self, caller: Credentials, name: str, inbox: Inbox, writer: asyncio.StreamWriter) -> None:
        key = os.urandom(8)
        try:
            rule, database = await self._log_in(caller, name, key)
            inbox.limit = self._current().policy.config.max_body
            writer.write(message(b"R", bytes(4)) + b"".join(message(b"S", *each) for each in database.settings.items()))
            writer.write(message(b"K", key) + message(b"Z", b"I"))
            await Session(
                inbox, writer, Statements(lambda: self._current().for_caller(caller), caller, rule, database), database
            ).serve()
        finally:
            if opened := self._by_key.pop(key, None):
                opened.close()

    async def _log_in(self, caller: Credentials, name: str, key: bytes) -> tuple[SqlCapability, PostgresSession]:
        pipeline, opened = self._current().for_caller(caller), list[tuple[SqlCapability, PostgresSession]]()
        call = Call(operation=ServedCall.of(name[:128], {}), caller=caller)
        call.audit.notes["login"] = True

        async def connect(agent: Agent, _: Principal) -> Result:
            rule = _capability(pipeline, agent, name)
            call.audit.capability, call.audit.rule = rule.name, str(rule.place)
            if len(self._by_key) >= MAX_CLIENTS:
                raise Refusal(Code.OVERLOADED, f"{MAX_CLIENTS} clients are connected already. Try again shortly.")
            connector, self._by_key[key] = pipeline.hub.slots[rule.connector.first].connector, None
            assert isinstance(connector, Postgres)
            try:
                database = await connector.open_session(rule, agent.name, pipeline.policy.config.max_body)
            except Exception as error:
                raise Refusal(Code.UPSTREAM_FAILED, f"Connecting failed with {type(error).__name__}.") from None
            self._by_key[key] = database
            opened.append((rule, database))
            return Rows(200, Headers())

        await pipeline.identities.prepare(caller)
        await pipeline.serve(call, connect)
        return opened[0]


def _caller(parameters: dict[str, str], password: str, source: str) -> Credentials:
    said = {name: re.sub(r"\\(.)", r"\1", value) for name, value in _ASSERTION.findall(parameters.get("options", ""))}
    return Credentials(
        None if password == NO_TOKEN else password,
        parameters["user"],
        on_loopback=ip_address(source.removeprefix("::ffff:")).is_loopback,
        source=source,
        assertions=Assertions(said.get("conversation"), said.get("user")),
    )


def _capability(pipeline: Pipeline, agent: Agent, name: str) -> SqlCapability:
    held = [
        rule
        for rule in pipeline.policy.held_by(agent)
        if isinstance(rule, SqlCapability) and rule.connector_kind == "postgres"
    ]
    fitting = [rule for rule in held if rule.name == name] or [rule for rule in held if rule.connector.first == name]
    if len(fitting) != 1:
        names = ", ".join(rule.name for rule in fitting or held) or "this agent has none"
        raise Refusal(Code.NOT_ALLOWED, f"As the database's name, give one sql capability on PostgreSQL: {names}.")
    return fitting[0]
