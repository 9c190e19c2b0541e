"""Reads what the SQL guard must know about a database that Pillion holds, and checks the rule's scope against it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from pillion.connectors.hub import Hub
from pillion.core.refusal import Code, Refusal
from pillion.core.result import Result
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.policy.served import SqlCapability
from pillion.sql.terms import Column, DatabaseSchema, TableName
from pillion.sql.workers import off_the_loop
from pillion.stages.stage import Journey, Stage
from pillion.wire.values import replace

_TRUSTED_FOR = 1  # second


@dataclass
class SchemaLoader(Stage):
    hub: Hub
    _checked_until: float = 0
    _details: Sequence[Column] = ()

    name = "schema"
    journeys = Journey.SENT

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return isinstance(capability, SqlCapability) and bool(capability.sql.mask_columns or capability.sql.row_filter)

    async def __call__(self, call: Permitted) -> Result:
        try:
            schema = DatabaseSchema(await self._columns(call), details=self._details)
        except Refusal as refusal:  # the guard gives it, unless the statement has a fault of its own
            schema = DatabaseSchema({}, refusal)
        return await self.onward(replace(call, schema=schema))

    async def _columns(self, call: Permitted) -> Mapping[TableName, Sequence[str]]:
        from pillion.sql.views import scope_gaps  # sqlglot loads with the first rule that needs it

        assert call.capability.sql
        scope, is_due = call.capability.sql.scope, self._checked_until < time.monotonic()
        if not (is_due or scope.masked):
            return {}
        probes = scope.filter_probes(call.attributes) if is_due else None
        catalogs = await self.hub.catalogs(call, self.context.policy, probes)
        for catalog in catalogs:
            found = partial(list[str], scope_gaps(scope, catalog.columns, catalog.views))
            if gaps := await off_the_loop(found) if catalog.views else found():
                self._checked_until = 0
                detail = f"Nothing was read, since the rule does not fit the database: {gaps[0]}. Report it."
                raise Refusal(Code.SQL_REFUSED, detail)
        if is_due:
            self._details = catalogs[0].details if all(each.details == catalogs[0].details for each in catalogs) else ()
            self._checked_until = time.monotonic() + _TRUSTED_FOR
        return catalogs[0].columns
