"""Refuses a statement that is not one plain read of the tables that the rule allows, and narrows what it sees."""

import threading

from pillion.core.refusal import Code, Refusal
from pillion.core.verdict import Allow, Refuse, Verdict, refuse
from pillion.guards.guard import Guard, GuardContext
from pillion.guards.permitted import Permitted
from pillion.masking.fields import Fields
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.policy.served import SqlCapability
from pillion.sql.templates import template_of
from pillion.sql.terms import DatabaseSchema, SqlRefused
from pillion.wire.arguments import Arguments
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType
from pillion.wire.text import unambiguous_text
from pillion.wire.values import replace

_NAMES_FOR_SQL = ("sql", "query", "q", "statement")
_KEPT, _LONGEST_KEPT = 256, 4096


class SqlGuard(Guard):
    name = "sql"
    if_unreadable = Code.BAD_ARGUMENTS, "The statement cannot be read from this request"

    def __init__(self, context: GuardContext) -> None:
        super().__init__(context)
        assert context.capability.sql
        self._rule = rule = context.capability.sql
        self._passed: dict[tuple[str, str], tuple[DatabaseSchema | None, str]] = {}
        self._lock = threading.Lock()  # statements are judged in threads
        self.yields_to_monitor = not (rule.mask_columns or rule.row_filter)

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.sql)

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        statement, rule, schema = self._statement(call), self._rule, call.schema or DatabaseSchema({})
        # Pillion's own databases cut the rows as they read them, and know which columns a * stands for.
        is_ours = isinstance(call.capability, SqlCapability)
        try:
            scoped = self._admitted(statement, call, schema if is_ours else None)
        except SqlRefused as refused:
            return refuse(Code.SQL_REFUSED, str(refused))
        if isinstance(schema.fault, Refusal):
            return Refuse(schema.fault)
        if scoped != statement:
            call = replace(call, operation=call.operation.with_argument(rule.field, scoped, self._max_body))
        limits = {"filters the rows of": rule.row_filter, "masks": rule.mask_columns}
        return Allow(
            call, "; ".join(f"{what} {', '.join(names)}" for what, names in limits.items() if names) or "passes"
        )

    def _admitted(self, statement: str, call: Permitted, schema: DatabaseSchema | None) -> str:
        """Returns the statement to send. One like it that has lately passed, on the same facts, spares the parsing."""
        scope, attributes, mask = self._rule.scope, call.attributes, call.capability.mask_of(call.agent.roles)
        if call.operation.reads_the_catalogue:
            from pillion.sql.catalogue import admit_catalogue_query  # sqlglot loads with the first rule that needs it

            return admit_catalogue_query(scope, statement)
        fields = mask.fields if mask else ()
        template = template_of(statement)
        key = template.text, repr([fields, {name: attributes[name] for name in scope.attributes & attributes.keys()}])
        if (known := self._passed.get(key)) and known[0] == schema:
            return template.filled(known[1])
        try:
            scoped = scope.admit(template.text, attributes, schema, Fields(fields))
        except SqlRefused:
            if not template.constants:
                raise
            return scope.admit(statement, attributes, schema, Fields(fields))  # whose message has the true positions
        if len(scoped) + len(template.text) <= _LONGEST_KEPT:
            with self._lock:
                self._passed[key] = schema, scoped
                if len(self._passed) > _KEPT:
                    del self._passed[next(iter(self._passed))]
        return template.filled(scoped)

    def _statement(self, call: Permitted) -> str:
        if self._rule.field:
            statement = call.arguments(self._max_body).get(self._rule.field)
            if not isinstance(statement, str):
                raise Unreadable(f'give it once, as text, in "{self._rule.field}"')
            return statement
        in_query = Arguments({}, call.operation.query, b"", MediaType())
        if not call.operation.body or any(map(in_query.find, _NAMES_FOR_SQL)):
            raise Unreadable("send it as the whole body, and nowhere else")
        return unambiguous_text(call.operation.content(self._max_body), MediaType.of(call.operation.headers))
