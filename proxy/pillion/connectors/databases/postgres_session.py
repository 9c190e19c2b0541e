"""One client's own session on the database. Messages are relayed, so that types and formats stay exact."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import asyncpg

from pillion.core.refusal import Code, Refusal
from pillion.protocols.postgres.messages import Inbox, fields_of, message
from pillion.wire.errors import Unreadable

SYNC, FLUSH = message(b"S"), message(b"H")
_REPORTED = (
    "server_version server_encoding client_encoding DateStyle IntervalStyle TimeZone integer_datetimes "
    "standard_conforming_strings default_transaction_read_only"
)
_ENDS_AN_EXECUTE = b"CIs"
_MAX_PREPARED = 100
_WAIT_TO_RECOVER = 5


# A message's kind and its body. With a third part, the statement's name goes between the second and the third.
Request = tuple[bytes, bytes, bytes | None]


class DatabaseError(Refusal):
    is_tool_error = True

    def __init__(self, sqlstate: str, text: str) -> None:
        super().__init__(Code.SQL_REFUSED, text)
        self.sqlstate = sqlstate


class PostgresSession:
    def __init__(self, connection: Any, max_message: int) -> None:
        """Takes over a connection on which the driver has logged in."""
        self._connection, self._transport = connection, connection._transport

        self.settings = {
            name: value for name in _REPORTED.split() if (value := getattr(connection.get_settings(), name, ""))
        }
        protocol = asyncio.StreamReaderProtocol(reader := asyncio.StreamReader())
        self._transport.set_protocol(protocol)
        protocol.connection_made(self._transport)
        self._inbox, self._prepared = Inbox(reader, max_message), dict[tuple[str, bytes], str]()
        self._unsent, self._has_synced = b"", True
        self.status = b"I"  # idle; or `T` in a transaction, and `E` in one that has failed
        self.is_in_step = True  # it is false while a response is still to be read, and for good if one was lost
        self.needs_a_sync = False

    def close(self) -> None:
        self._connection.terminate()

    async def cancel(self) -> None:
        """Stops the running statement. The driver asks on a new connection, with this one's key."""
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        await self._connection._cancel(done)
        await asyncio.gather(done, return_exceptions=True)

    def close_portal(self, name: str) -> None:
        self._unsent += message(b"C", b"P", name)

    async def exchange(
        self,
        text: str | None,
        types: bytes,
        requests: tuple[Request, ...],
        *,
        sync: bool = True,
    ) -> AsyncIterator[tuple[bytes, bytes]]:
        """Prepares a statement, sends messages about it, and yields what they give. Raises `DatabaseError`."""
        name, data = self._preparing(text, types) if text is not None else ("", b"")
        is_parsing = bool(data)
        data += b"".join(message(kind, a) if b is None else message(kind, a, name, b) for kind, a, b in requests)
        data, self._unsent, self.is_in_step = self._unsent + data, b"", False
        self._transport.write(data + (SYNC if sync else FLUSH))
        error, self._has_synced = None, sync
        while (received := await self._inbox.take())[0] != b"Z":
            kind, body = received
            if kind == b"E":
                error = _error_in(fields_of(body), may_quote_a_row=not is_parsing)
                self._prepared.pop((text or "", types), None)  # its table may have been altered
                self._unsent += message(b"C", b"S", name)
                self._transport.write(b"" if sync else SYNC)
                self._has_synced = True
            elif kind == b"1":
                is_parsing = False
            elif kind in b"tTnDCIsS":
                yield received
                if not sync and kind in _ENDS_AN_EXECUTE:
                    self.is_in_step = self.needs_a_sync = True
                    return
        self.status, self.is_in_step, self.needs_a_sync = received[1], True, False
        if error:
            raise error

    async def skip_the_rest(self) -> None:
        """Ends a response that was given up part-way, so that the session can be used again."""
        if self.is_in_step:
            return
        with suppress(OSError, EOFError, Unreadable, TimeoutError):
            async with asyncio.timeout(_WAIT_TO_RECOVER):
                await self.cancel()
                self._transport.write(b"" if self._has_synced else SYNC)
                while (received := await self._inbox.take())[0] != b"Z":
                    pass
                self.status, self.is_in_step, self.needs_a_sync = received[1], True, False

    async def sync(self) -> None:
        async for _ in self.exchange(None, b"", ()):
            pass

    async def fail_transaction(self) -> None:
        """Makes the database treat a refusal as it would an error of its own."""
        with suppress(DatabaseError):
            async for _ in self.exchange("refused by Pillion", bytes(2), ()):
                pass

    def _preparing(self, text: str, types: bytes) -> tuple[str, bytes]:
        if "*" in text.replace("(*)", ""):  # a kept one would fail as soon as its table got another column
            return "", message(b"P", "", text, types)
        name = self._prepared.pop((text, types), "")
        parse = b"" if name else message(b"P", name := f"pillion_{secrets.token_hex(8)}", text, types)
        self._prepared[text, types] = name
        if len(self._prepared) > _MAX_PREPARED:
            self._unsent += message(b"C", b"S", self._prepared.pop(next(iter(self._prepared))))
        return name, parse


def _error_in(fields: dict[str, str], *, may_quote_a_row: bool) -> DatabaseError:
    if fields.get("V") in ("FATAL", "PANIC"):
        raise Unreadable("the database ended the session")
    sqlstate = fields.get("C", "XX000")
    # Errors about the transaction, a savepoint, a cursor or a cancellation have no data in them.
    if not may_quote_a_row or sqlstate.startswith(("25", "3B", "34", "57014")):
        return DatabaseError(sqlstate, fields.get("M", ""))
    name = asyncpg.PostgresError.get_message_class_for_sqlstate(sqlstate).__name__.removesuffix("Error")
    return DatabaseError(sqlstate, re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
