"""Refuses a statement that is not one plain read of the tables that the rule allows."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from pillion.call import Answer
from pillion.guards.guard import Guard, Handler, Permitted, Setting, sized, unreadable_as
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.refusal import Code, Refusal
from pillion.sql.terms import SqlRefused
from pillion.wire.arguments import Arguments
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType
from pillion.wire.text import unambiguous_text

_NAMES_FOR_SQL = ("sql", "query", "q", "statement")


@cache
def _parsers() -> ThreadPoolExecutor:
    """Apart from the default pool, where slow statements would hold up name resolution."""
    return ThreadPoolExecutor(4, "sql")


class SqlGuard(Guard):
    name = "sql"

    def __init__(self, setting: Setting, onward: Handler) -> None:
        super().__init__(setting, onward)
        assert setting.capability.sql
        self._rule = setting.capability.sql
        self._scope = self._rule.scope

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.sql)

    async def __call__(self, call: Permitted) -> Answer:
        with unreadable_as(Code.BAD_ARGUMENTS, "The statement cannot be read from this request"):
            statement = await sized(len(call.content), lambda: self._statement(call))
        try:
            await asyncio.get_running_loop().run_in_executor(_parsers(), self._scope.admit, statement)
        except SqlRefused as refused:
            raise Refusal(Code.SQL_REFUSED, str(refused)) from None
        return await self._next(call)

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
