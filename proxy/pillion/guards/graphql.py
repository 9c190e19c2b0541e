"""Takes a GraphQL call's effect from the operation that it selects, and holds its root fields to the rule's list."""

from pillion.core.operation import Effect
from pillion.core.refusal import Code
from pillion.core.verdict import Allow, Verdict, refuse
from pillion.guards.guard import Guard
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.policy import Policy
from pillion.wire.arguments import MISSING, Arguments
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType
from pillion.wire.text import unambiguous_text
from pillion.wire.values import replace

_NAMES_FOR_A_STORED_QUERY = ("id", "documentId", "doc_id", "queryId", "operationId", "operations")


class GraphQlGuard(Guard):
    name = "graphql"
    if_unreadable = Code.BAD_ARGUMENTS, "The GraphQL operation cannot be read from this request"
    yields_to_monitor = True

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return bool(capability.graphql)

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        from pillion.wire.graphql import selected_operation  # graphql-core takes 5 MB

        capability, (is_mutation, fields) = call.capability, selected_operation(*self._request(call))
        listed = capability.graphql.fields if capability.graphql else ()
        if listed and not fields <= {"__typename", *listed}:
            return refuse(Code.NOT_ALLOWED, f"{capability.name} allows only these root fields: {', '.join(listed)}.")
        if is_mutation and capability.effect is Effect.READ:
            return refuse(Code.NOT_ALLOWED, f"{capability.name} allows queries, and no mutation.")
        is_write = is_mutation or capability.effect is Effect.WRITE or (call.task and not call.task.began_as_a_read)
        return Allow(replace(call, effect=Effect.WRITE if is_write else Effect.READ))

    def _request(self, call: Permitted) -> tuple[str, str | None]:
        media, in_body = MediaType.of(call.operation.headers), None
        if media.name == "application/graphql":
            in_body = unambiguous_text(call.operation.content(self._max_body), media)
        arguments = Arguments({}, call.operation.query, b"", MediaType()) if in_body else call.arguments(self._max_body)
        query, name = arguments.get("query"), arguments.get("operationName")
        if (
            any(map(arguments.find, _NAMES_FOR_A_STORED_QUERY))
            or "persisted" in str(arguments.get("extensions")).lower()
        ):
            raise Unreadable("a persisted query cannot be checked; send its text alone")
        if not isinstance(in_body or query, str) or (in_body and query is not MISSING):
            raise Unreadable('give its text once, in "query"')
        if name not in (MISSING, None) and not isinstance(name, str):
            raise Unreadable('"operationName" must be text')
        return in_body or query, None if name is MISSING else name or None
