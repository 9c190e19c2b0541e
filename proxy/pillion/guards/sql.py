"""Refuses a statement that is not one plain read of the tables that the rule allows, and narrows what it sees."""

from dataclasses import replace

from pillion.call import Answer
from pillion.guards.guard import Guard, GuardContext, Handler, Permitted, offload_if_large, unreadable_as
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.sql.terms import SqlRefused
from pillion.sql.workers import off_the_loop
from pillion.wire.arguments import Arguments
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType
from pillion.wire.text import unambiguous_text

_NAMES_FOR_SQL = ("sql", "query", "q", "statement")


class SqlGuard(Guard):
    name = "sql"

    def __init__(self, setting: GuardContext, onward: Handler) -> None:
        super().__init__(setting, onward)
        assert setting.capability.sql
        self._rule = setting.capability.sql
        self._scope = self._rule.scope

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.sql)

    @staticmethod
    def yields_to_monitor(capability: Capability) -> bool:
        return not (capability.sql and (capability.sql.mask_columns or capability.sql.row_filter))

    async def __call__(self, call: Permitted) -> Answer:
        with unreadable_as(Code.BAD_ARGUMENTS, "The statement cannot be read from this request"):
            statement = await offload_if_large(call.weight, lambda: self._statement(call))
        try:
            scoped = await off_the_loop(lambda: self._scoped(statement, call))
        except SqlRefused as refused:
            raise Refusal(Code.SQL_REFUSED, str(refused)) from None
        if scoped != statement:
            with unreadable_as(Code.BAD_ARGUMENTS, "The statement cannot be scoped where it stands"):
                call = await offload_if_large(call.weight, lambda: self._with_statement(call, scoped))
        return await self._next(call)

    def _scoped(self, statement: str, call: Permitted) -> str:
        """Pillion's own databases cut the rows as they read them, and know which columns a * stands for."""
        is_ours = bool(call.capability.connector and call.capability.connector.dialect)
        if is_ours and self._rule.mask_columns:
            self._scope.admit(statement, call.agent.facts, {}, cap=False)
            return statement
        return self._scope.admit(statement, call.agent.facts, cap=not is_ours)

    def _with_statement(self, call: Permitted, statement: str) -> Permitted:
        if not self._rule.field:
            return call.with_content(statement.encode())
        query, body = call.arguments(self._max_body).with_text(self._rule.field, statement)
        return replace(call, url=replace(call.url, query=query)) if body is None else call.with_content(body)

    def _statement(self, call: Permitted) -> str:
        if self._rule.field:
            statement = call.arguments(self._max_body).get(self._rule.field)
            if not isinstance(statement, str):
                raise Unreadable(f'give it once, as text, in "{self._rule.field}"')
            return statement
        in_query = Arguments({}, call.url.query, b"", MediaType())
        if not call.content or any(map(in_query.find, _NAMES_FOR_SQL)):
            raise Unreadable("send it as the whole body, and nowhere else")
        return unambiguous_text(call.plain_content(self._max_body), MediaType.of(call.headers))
