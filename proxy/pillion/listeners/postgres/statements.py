"""Carries out one client's statements. Each query, and each later fetch of its rows, is a call through the pipeline."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial

from pillion.connectors.databases.postgres_session import DatabaseError, PostgresSession, Request
from pillion.core.call import Call
from pillion.core.caller import Credentials
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.listeners.postgres.commands import Command, Kind
from pillion.pipeline import Pipeline
from pillion.policy.served import SqlCapability
from pillion.protocols.postgres.messages import Binding, message, report
from pillion.protocols.postgres.queries import CatalogueQuery, SqlQuery
from pillion.protocols.postgres.rows import Rows
from pillion.sql.catalogue import is_about_the_catalogue, may_be_about_the_catalogue
from pillion.sql.workers import off_the_loop
from pillion.stages.stage import WOULD_REFUSE
from pillion.wire import exact_json
from pillion.wire.headers import Headers
from pillion.wire.stream import Chunks, Stream

NO_TYPES = bytes(2)
MAX_OPEN = 1000  # prepared statements, portals or cursors of one client
_CHUNK = 65536
_UNNAMED = b"\0"

Messages = AsyncIterator[tuple[bytes, bytes]]


@dataclass
class Portal:
    """A statement with its parameters, and how far it has run. A cursor is one too."""

    command: Command
    types: bytes = NO_TYPES
    binding: Binding = field(default_factory=Binding)
    # On the database it has a name of Pillion's, so that no client can fetch one query's rows as another's.
    name: str | None = None
    passed_as: str | None = None  # the text that the database has begun to run
    reads_the_catalogue: bool = False
    rows_given: int = 0


def _session_terms(pipeline: Pipeline, rule: object) -> object:
    """Returns what a session was set up from. If a reload changes that, the session cannot go on."""
    if not isinstance(rule, SqlCapability):
        return None
    return pipeline.hub.slots.get(rule.connector.first), rule.sql.scope.schema, rule.timeout.read, rule.sql.field


class Statements:
    def __init__(
        self, current: Callable[[], Pipeline], caller: Credentials, rule: SqlCapability, database: PostgresSession
    ) -> None:
        self._current, self._caller, self._rule, self._database = current, caller, rule, database
        self._terms = _session_terms(current(), rule)
        self.cursors: dict[str, Portal] = {}

    def describe_statement(self, command: Command, types: bytes) -> Chunks:
        return self._described(Portal(command, types), ((b"D", b"S", b""),))

    def describe_portal(self, portal: Portal) -> Chunks:
        if portal.name:
            return _framed(self._database.exchange(None, b"", (_describing(portal.name),)))
        return self._described(portal, ((b"B", _UNNAMED, portal.binding.written), _describing("")))

    def execute(self, portal: Portal, limit: int) -> Chunks:
        """Yields a portal's description, and then its next rows. A `limit` of 0 asks for all of them."""
        kind = portal.command.kind
        if self._is_harmless(portal.command):
            return _framed(self._sent(portal, portal.command.text, 0, sync=True))
        if portal.passed_as is not None and (kind is Kind.DECLARE or not portal.name):
            raise DatabaseError("55000", "that portal has run to its end")
        if kind is Kind.DECLARE:
            return self._call(portal, b"declare", partial(self._declared, portal))
        query = self._cursor(portal.command) if kind is Kind.FETCH else portal
        return self._call(
            query, b"%d" % query.rows_given, partial(self._rows, query, portal, limit * (query is portal))
        )

    def close(self, portal: Portal | None) -> None:
        if portal and portal.name:
            self._database.close_portal(portal.name)

    def _is_harmless(self, command: Command) -> bool:
        if command.kind is Kind.TIME_SETTING:
            return not self._rule_now().sql.row_filter  # it could move a filter on dates
        if command.kind is Kind.SEARCH_PATH:
            return command.name == self._rule.sql.scope.schema
        return command.kind is Kind.HARMLESS

    def _described(self, portal: Portal, requests: tuple[Request, ...]) -> Chunks:
        def send(text: str) -> Messages:
            return self._database.exchange(self._wrapped(portal, text), portal.types, requests)

        if portal.command.kind in (Kind.QUERY, Kind.DECLARE):
            return self._call(portal, b"describe", send)
        return _framed(send(portal.command.text))

    def _cursor(self, command: Command) -> Portal:
        if command.name not in self.cursors:
            raise DatabaseError("34000", "that cursor does not exist")
        return self.cursors[command.name]

    def _rule_now(self) -> SqlCapability:
        rule = self._current().policy.capabilities.get(self._rule.name)
        return rule if isinstance(rule, SqlCapability) else self._rule

    async def _call(self, portal: Portal, step: bytes, send: Callable[[str], Messages]) -> Chunks:
        pipeline, text = self._current(), portal.command.text
        await pipeline.identities.prepare(self._caller)
        if may_be_about_the_catalogue(text):
            portal.reads_the_catalogue = await off_the_loop(partial(is_about_the_catalogue, text))
        *outer, last = (self._rule.sql.field or "sql").split(".")
        values: dict[str, object] = {last: text}
        for name in reversed(outer):
            values = {name: values}

        def run(passed: str) -> Awaitable[Result]:
            # The session outlives the call, so a statement that was only monitored could turn off its read-only mode.
            if code := call.audit.notes.pop(WOULD_REFUSE, None):
                raise Refusal(Code(str(code)), "The rules refuse this, and monitor mode does not apply here.")
            return _as_result(send(passed))

        query = (CatalogueQuery if portal.reads_the_catalogue else SqlQuery)(
            capability=self._rule.name,
            values=values,
            body=exact_json.dumps(values).encode(),
            headers=Headers({"content-type": "application/json"}),
            binding=portal.binding,
            step=step,
            run=run,
        )
        call, rule = Call(operation=query, caller=self._caller), pipeline.policy.capabilities.get(self._rule.name)
        if rule and _session_terms(pipeline, rule) != self._terms:
            await pipeline.refuse(call, Refusal(Code.NOT_ALLOWED, f"{rule.name} has changed. Connect again."))
        async with aclosing(Stream.of((await pipeline.handle(call)).body)) as body:
            async for chunk in body:
                yield chunk

    async def _declared(self, cursor: Portal, text: str) -> Messages:
        if cursor.command.name in self.cursors or len(self.cursors) >= MAX_OPEN:
            raise DatabaseError("42P03", f"that cursor exists already, or {MAX_OPEN:,} are open")
        cursor.name = _new_name()
        async for each in self._sent(
            Portal(cursor.command, cursor.types, cursor.binding), self._wrapped(cursor, text), 0, sync=True
        ):
            yield each
        cursor.passed_as = text
        self.cursors[cursor.command.name] = replace(cursor)
        cursor.name = None  # closing the portal of DECLARE leaves the cursor open

    async def _rows(self, query: Portal, portal: Portal, limit: int, text: str) -> Messages:
        """Runs `portal`, which is `query` itself or a fetch from it, and cuts the rows at `max_rows`."""
        if query.passed_as not in (None, text):
            raise Refusal(Code.SQL_REFUSED, "The rules have changed since this cursor was opened. Open it again.")
        most = None if query.reads_the_catalogue else self._rule_now().sql.max_rows
        asked = limit if most is None else min(limit or 2**31 - 1, max(most - query.rows_given, 0) + 1)
        portal.name = portal.name or (_new_name() if limit else None)
        is_cut, before = False, query.rows_given
        async for kind, body in self._sent(portal, self._wrapped(portal, text), asked, sync=not limit):
            query.passed_as = text
            if kind == b"D" and most is not None and query.rows_given >= most:
                is_cut = True
            elif kind in b"Cs" and is_cut:
                yield b"N", report(b"N", "WARNING", "01000", f"The result was cut at {most} rows (max_rows).")[5:]
                yield b"C", b"%s %d\0" % (b"SELECT" if query is portal else b"FETCH", query.rows_given - before)
            else:
                query.rows_given += kind == b"D"
                yield kind, body

    def _sent(self, portal: Portal, text: str, limit: int, *, sync: bool) -> Messages:
        name = (portal.name or "").encode() + b"\0"
        running = _describing(portal.name or ""), (b"E", name + limit.to_bytes(4), None)
        if portal.passed_as is not None:
            return self._database.exchange(None, b"", running, sync=sync)
        return self._database.exchange(text, portal.types, ((b"B", name, portal.binding.written), *running), sync=sync)

    def _wrapped(self, portal: Portal, text: str) -> str:
        if (command := portal.command).kind is Kind.DECLARE:
            return f"DECLARE {portal.name or 'described'} NO SCROLL CURSOR FOR {text}"
        return f"FETCH {command.rows} FROM {self._cursor(command).name}" if command.kind is Kind.FETCH else text


def _new_name() -> str:
    return f"pillion_{secrets.token_hex(8)}"


def _describing(portal: str) -> Request:
    return b"D", b"P" + portal.encode() + b"\0", None


async def _framed(messages: Messages) -> Chunks:
    chunk = bytearray()
    async for kind, body in messages:
        chunk += message(kind, body)
        if len(chunk) >= _CHUNK:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


async def _as_result(messages: Messages) -> Result:
    """Gives a small result whole, and a large one as a stream, which is read only as fast as the client takes it."""
    first = await anext(rest := _framed(messages))
    if len(first) >= _CHUNK:
        return Rows(200, Headers(), Stream(rest).after(first))
    await rest.aclose()
    return Rows(200, Headers(), first)
