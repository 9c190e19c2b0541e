"""Refuses a statement that is not one plain read of the tables that the rule allows, and narrows what it sees."""

import threading
from collections.abc import Sequence

from pillion.core.refusal import Code, Refusal
from pillion.core.verdict import Allow, Refuse, Verdict, refuse
from pillion.guards.guard import Guard, GuardContext
from pillion.guards.permitted import Permitted
from pillion.masking.fields import Fields
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.policy.served import SqlCapability
from pillion.sql.templates import Template, template_of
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
        self._may_be_changed_first = any(mask.request for mask in context.capability.masks)
        self.yields_to_monitor = not (rule.mask_columns or rule.row_filter)

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.sql)

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        statement, rule, schema = self._statement(call), self._rule, call.schema or DatabaseSchema({})
        try:
            scoped = self._admitted(statement, call)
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

    def must_parse_sql(self, call: Permitted) -> bool:
        if call.operation.weight > _LONGEST_KEPT or call.operation.reads_the_catalogue or self._may_be_changed_first:
            return True
        try:
            return self._earlier(template_of(self._statement(call)), call) is None
        except Unreadable:
            return True

    def _key(self, template: Template, call: Permitted) -> tuple[str, str]:
        read = {name: call.attributes[name] for name in self._rule.scope.attributes if name in call.attributes}
        return template.text, repr([_fields_of(call), read])

    def _earlier(self, template: Template, call: Permitted) -> str | None:
        """Returns what a statement like this one lately passed as, on the same facts."""
        known = self._passed.get(self._key(template, call))
        return known[1] if known and known[0] == _schema_of(call) else None

    def _admitted(self, statement: str, call: Permitted) -> str:
        scope, attributes, schema, fields = self._rule.scope, call.attributes, _schema_of(call), _fields_of(call)
        if call.operation.reads_the_catalogue:
            from pillion.sql.catalogue import admit_catalogue_query  # sqlglot loads with the first rule that needs it

            return admit_catalogue_query(scope, statement)
        if earlier := self._earlier(template := template_of(statement), call):
            return template.filled(earlier)
        try:
            scoped = scope.admit(template.text, attributes, schema, Fields(fields))
        except SqlRefused:
            if not template.constants:
                raise
            return scope.admit(statement, attributes, schema, Fields(fields))  # whose message has the true positions
        if len(scoped) + len(template.text) <= _LONGEST_KEPT:
            with self._lock:
                self._passed[self._key(template, call)] = schema, scoped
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


def _schema_of(call: Permitted) -> DatabaseSchema | None:
    """Returns None for a database that Pillion does not hold."""
    return call.schema or DatabaseSchema({}) if isinstance(call.capability, SqlCapability) else None


def _fields_of(call: Permitted) -> Sequence[str]:
    return mask.fields if (mask := call.capability.mask_of(call.agent.roles)) else ()
