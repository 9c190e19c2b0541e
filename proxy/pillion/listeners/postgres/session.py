"""One client's conversation in the simple and the extended protocol.

Parse and Bind only take note. A statement is judged when it is described or run, so always by the rules in force.
"""

import asyncio
from collections.abc import Collection
from contextlib import aclosing

from pillion.connectors.databases.postgres_session import DatabaseError, PostgresSession
from pillion.core.refusal import Code, Refusal
from pillion.listeners.postgres.commands import Command, Kind, command_in, may_be_several, statements_in
from pillion.listeners.postgres.statements import MAX_OPEN, NO_TYPES, Portal, Statements
from pillion.protocols.postgres.messages import Binding, Body, Inbox, message, report
from pillion.sql.terms import MAX_BYTES
from pillion.sql.workers import off_the_loop
from pillion.wire.errors import Unreadable
from pillion.wire.stream import Chunks

_DESCRIPTIONS = b"T", b"n"
_ANSWERED_HERE = Kind.EMPTY, Kind.DEALLOCATE, Kind.CLOSE
_SENT_AT = 32768


def error_for(refusal: Refusal, severity: str = "ERROR", sqlstate: str = "42501") -> bytes:
    if isinstance(refusal, DatabaseError):
        return report(b"E", severity, refusal.sqlstate, refusal.detail)
    return report(b"E", severity, sqlstate, f"{refusal.code}: {refusal.detail}")


class Session:
    def __init__(
        self, inbox: Inbox, writer: asyncio.StreamWriter, statements: Statements, database: PostgresSession
    ) -> None:
        self._inbox, self._writer, self._statements, self._database = inbox, writer, statements, database
        self._prepared: dict[str, tuple[Command, bytes]] = {}
        self._portals: dict[str, Portal] = {}
        self._unsent = bytearray()
        self._has_failed = False  # until the next Sync, messages are then skipped

    async def serve(self) -> None:
        while self._database.is_in_step and (received := await self._inbox.take())[0] != b"X":
            kind, body = received
            if not self._has_failed and kind != b"S":
                await self._attempt(kind, Body(body))
            if kind in b"SQF" and self._database.is_in_step:
                await self._ready()
            if not self._inbox.waiting or len(self._unsent) > _SENT_AT or not self._database.is_in_step:
                await self._send()

    async def _attempt(self, kind: bytes, body: Body) -> None:
        try:
            try:
                await self._handle(kind, body)
            except Unreadable as error:
                raise Refusal(Code.BAD_REQUEST, f"This cannot be read: {error}.") from None
        except Refusal as refusal:
            self._has_failed = True
            await self._database.skip_the_rest()
            self._unsent += error_for(refusal, "ERROR" if self._database.is_in_step else "FATAL")
            if self._database.is_in_step and self._database.status == b"T":
                await self._database.fail_transaction()

    async def _handle(self, kind: bytes, body: Body) -> None:
        if kind == b"Q":
            text = body.text()
            self._statements.close(self._portals.pop("", None))
            for statement in await off_the_loop(lambda: statements_in(text)) if may_be_several(text) else [text]:
                await self._run(Portal(command_in(statement)), 0, describing=(b"T",))
        elif kind == b"P":
            name, text, types = body.text(), body.text(), body.rest()
            self._check_room(self._prepared, name, "42P05", len(text) + len(types))
            self._prepared[name] = command_in(text), types
            self._unsent += message(b"1")
        elif kind == b"B":
            name, (command, types), binding = body.text(), self._statement(body.text()), Binding.read(body.rest())
            self._check_room(self._portals, name, "42P03", len(binding.written) if name else 0)
            self._statements.close(self._portals.get(name))
            self._portals[name] = Portal(command, types, binding)
            self._unsent += message(b"2")
        elif kind == b"D":
            await self._describe(body.take(1), body.text())
        elif kind == b"E":
            await self._run(self._portal(body.text()), max(body.number(4), 0), describing=())
        elif kind == b"C":
            self._close(body.take(1), body.text())
        elif kind != b"H":
            raise Refusal(Code.SQL_REFUSED, "Only queries are allowed; function calls and COPY are not.")

    async def _describe(self, what: bytes, name: str) -> None:
        if what == b"S":
            command, types = self._statement(name)
            if command.kind in _ANSWERED_HERE:
                self._unsent += message(b"t", NO_TYPES) + message(b"n")
            else:
                await self._relay(self._statements.describe_statement(command, types), _DESCRIPTIONS)
            return
        following = self._inbox.waiting[-1] if self._inbox.waiting else (b"", b"")
        if following[0] == b"E" and (execute := Body(following[1])).text() == name:  # one call does for both
            self._inbox.waiting.pop()
            await self._run(self._portal(name), max(execute.number(4), 0), describing=_DESCRIPTIONS)
        else:
            portal = self._portals.get(name) or self._statements.cursors.get(name) or self._portal(name)
            if portal.command.kind in _ANSWERED_HERE:
                self._unsent += message(b"n")
            else:
                await self._relay(self._statements.describe_portal(portal), _DESCRIPTIONS)

    async def _run(self, portal: Portal, limit: int, describing: tuple[bytes, ...]) -> None:
        command = portal.command
        if command.kind not in _ANSWERED_HERE:
            await self._relay(self._statements.execute(portal, limit), describing)
            return
        self._unsent += message(b"n") * (b"n" in describing)
        if command.kind is Kind.EMPTY:
            self._unsent += message(b"I")
        elif command.kind is Kind.CLOSE:
            cursors = self._statements.cursors
            for name in list(cursors) if command.name == "all" else [command.name]:
                self._statements.close(cursors.pop(name, None))
            self._unsent += message(b"C", "CLOSE CURSOR")
        else:
            self._prepared = {name: each for name, each in self._prepared.items() if command.name not in (name, "all")}
            self._unsent += message(b"C", "DEALLOCATE ALL" if command.name == "all" else "DEALLOCATE")

    async def _relay(self, chunks: Chunks, describing: tuple[bytes, ...]) -> None:
        """Passes on a response. Its description, which masking always needs, is left out unless it was asked for."""
        is_first = True
        async with aclosing(chunks):
            async for chunk in chunks:
                is_unwanted = is_first and chunk[:1] in _DESCRIPTIONS and chunk[:1] not in describing
                self._unsent += chunk[1 + int.from_bytes(chunk[1:5]) :] if is_unwanted else chunk
                is_first = False
                if len(self._unsent) > _SENT_AT:
                    await self._send()

    def _close(self, what: bytes, name: str) -> None:
        if what == b"S":
            self._prepared.pop(name, None)
        else:
            self._statements.close(self._portals.pop(name, None))
        self._unsent += message(b"3")

    async def _ready(self) -> None:
        if self._database.needs_a_sync:
            await self._database.sync()
        if self._database.status == b"I":
            self._portals.clear()
            self._statements.cursors.clear()
        self._has_failed = False
        self._unsent += message(b"Z", self._database.status)

    async def _send(self) -> None:
        self._writer.write(bytes(self._unsent))
        self._unsent.clear()
        await self._writer.drain()

    def _statement(self, name: str) -> tuple[Command, bytes]:
        if name not in self._prepared:
            raise DatabaseError("26000", "that prepared statement does not exist")
        return self._prepared[name]

    def _portal(self, name: str) -> Portal:
        if name not in self._portals:
            raise DatabaseError("34000", "that portal does not exist")
        return self._portals[name]

    @staticmethod
    def _check_room(kept: Collection[str], name: str, if_taken: str, size: int) -> None:
        if name and name in kept:
            raise DatabaseError(if_taken, "that name is in use")
        if len(kept) >= MAX_OPEN or size > 2 * MAX_BYTES:
            detail = f"A connection keeps up to {MAX_OPEN:,} statements and portals, of {2 * MAX_BYTES:,} bytes each."
            raise Refusal(Code.TOO_LARGE, detail)
