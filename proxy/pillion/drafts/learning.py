"""A rule file for the calls in audit that the rules in force do not allow."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import Any

from pillion.drafts.recorded import HIDDEN, Recorded
from pillion.drafts.shapes import ID, Seen, Shape, shapes_of
from pillion.drafts.writing import capability, comment, fresh_name, inline
from pillion.policy.bounding import breaches
from pillion.policy.capability import Capability
from pillion.policy.match import SAFE_METHODS
from pillion.policy.policy import Policy
from pillion.sql.parsing import parse_read
from pillion.sql.scope import SqlScope
from pillion.sql.tables import tables_read
from pillion.sql.terms import Dialect, SqlRefused
from pillion.wire.url import Url

_USUAL_TIMEOUT = 5


def learn(policy: Policy, calls: Iterable[Recorded]) -> str:
    shapes = shapes_of(call for call in calls if _is_missing(policy, call))
    names, lines, tests = {*policy.capabilities, "mcp", "passthrough", "unlisted"}, [], []
    for shape, seen in shapes.items():
        draft = _Draft(policy, shape, seen)
        name = fresh_name(shape.subject[1] if shape.subject else draft.words, names)
        if objection := draft.objection():
            lines += ["", comment(f"Left out, since it {objection}: {shape.method} {draft.url}", "  ")]
            continue
        names.add(name)
        lines += ["", *capability(name, draft.keys, draft.remarks)]
        tests += [f"  - {inline(test)}" for test in draft.tests()]
    if not lines:
        return "# Audit shows no call that the rules lack.\nversion: 1"
    head = "# Learned from audit. It allows what agents did, not what they should do: read it before you use it."
    return "\n".join([head, "version: 1", "", "capabilities:", *lines[1:], "", "tests:", *tests])


def _is_missing(policy: Policy, call: Recorded) -> bool:
    agent, url, method, matcher = policy.agents.get(call.agent), call.url, call.record["method"], policy.matcher
    if (
        call.verdict != "not_allowed"
        or not agent
        or not url
        or method == "CONNECT"
        or matcher.denial(method, url, call.subject)
    ):
        return False
    if call.subject and matcher.is_mcp(url):
        return call.subject[0] != "protocol" and not matcher.mcp_capability(agent, url, call.subject)
    return not matcher.is_mcp(url) and not matcher.capability(agent, method, url)


class _Draft:
    def __init__(self, policy: Policy, shape: Shape, seen: Seen) -> None:
        self._policy, self._shape, self._seen = policy, shape, seen
        holes = (f"{{id{n if n > 1 else ''}}}" for n in count(1))
        self.url = "/".join([shape.origin, *(next(holes) if each == ID else each for each in shape.segments)])
        self.words = " ".join([shape.method, *[each for each in shape.segments if each != ID][-2:]])
        self.remarks = [f"{seen.calls} call(s) by {', '.join(sorted(seen.agents))}."]
        match = (
            {"url": self.url, shape.subject[0]: shape.subject[1]}
            if shape.subject
            else {"method": shape.method, "url": self.url}
        )
        self.keys: dict[str, Any] = {"match": match | ({"encoded_slash": True} if seen.has_encoded_slash else {})}
        self.keys["roles"] = sorted({self._narrowest_role(agent) for agent in seen.agents})
        url = Url.parse(f"{shape.origin}/")
        self._bounds = policy.ceiling.for_host(url.host, url.port) if policy.ceiling else None
        self._propose_sql()
        self._propose_masks()
        self._propose_approval()
        if seen.slowest > _USUAL_TIMEOUT / 2:
            self.keys["timeout"] = {"read": f"{round(seen.slowest * 3)}s"}

    def objection(self) -> str | None:
        if any(map(HIDDEN.search, self._shape.subject)) or "*" in "".join(self._shape.subject):
            return "has a name that is masked"
        try:
            rule = Capability.model_validate(self.keys)
        except ValueError:
            return "cannot be written as a rule"
        breach = next(breaches(rule, self._policy.ceiling, self._policy), None) if self._policy.ceiling else None
        return breach and f"{breach} under the ceiling"

    def tests(self) -> list[dict[str, Any]]:
        shape, sql = self._shape, self.keys.get("sql")
        url = "/".join([shape.origin, *("1" if each == ID else each for each in shape.segments)])
        call = f"{shape.subject[0]} {url} {shape.subject[1]}" if shape.subject else f"{shape.method} {url}"
        is_held = self.keys.get("approval", "none") != "none"
        test: dict[str, Any] = {
            "agent": min(self._seen.agents),
            "call": call,
            "expect": "approval_pending" if is_held else "allow",
        }
        if len(call.split()) > 3 or self._policy.matcher.denial(shape.method, Url.parse(url)):
            return []
        if not sql:
            return [test]
        cases = ("SELECT 1", "allow"), (f"DELETE FROM {sql['tables'][0]}", "sql_refused")
        return [
            test | {"expect": expect, "data": {sql["field"]: text} if "field" in sql else text}
            for text, expect in cases
        ]

    def _narrowest_role(self, agent: str) -> str:
        everyone = self._policy.agents.values()
        return min(self._policy.agents[agent].roles, key=lambda role: sum(role in each.roles for each in everyone))

    def _propose_sql(self) -> None:
        statements = self._seen.statements
        if len(fields := {name for name, _ in statements}) != 1 or self._seen.without_a_statement:
            return
        readings = {dialect: [_tables(text, dialect) for _, text in statements] for dialect in Dialect}
        dialect = min(readings, key=lambda each: readings[each].count(None))
        if tables := sorted({table for found in readings[dialect] for table in found or ()}):
            self.keys["sql"] = ({"field": name} if (name := fields.pop()) else {}) | {
                "dialect": dialect.value,
                "tables": tables,
            }
            self.remarks.append("The dialect is a guess.")
            if refused := readings[dialect].count(None):
                self.remarks.append(
                    f"{refused} statement(s) were cut short or no plain reads; the latter will be refused."
                )

    def _propose_masks(self) -> None:
        required = self._bounds.mask.model_dump() if self._bounds else {}
        mask = {
            key: sorted({*required.get(key, ()), *more})
            for key, more in (("request", ()), ("response", self._seen.in_responses), ("fields", ()))
        }
        if any(mask.values()):
            self.keys["mask"] = {key: kinds for key, kinds in mask.items() if kinds}
        if self._seen.in_requests:
            self.remarks.append(
                f"Its requests held: {', '.join(sorted(self._seen.in_requests))}. Consider mask.request."
            )

    def _propose_approval(self) -> None:
        if (
            "sql" in self.keys
            or self._shape.method in SAFE_METHODS
            or self._shape.subject[:1] in (("resource",), ("prompt",))
        ):
            return
        if needed := self._bounds and self._bounds.approval:
            self.keys["approval"] = {"roles": list(needed.roles or ["approver"]), "approvers": needed.approvers}
        else:
            self.keys["approval"] = "none"
            self.remarks.append(
                "A write. Remove `approval: none` to have it held, or put `effect: read` if it is a read."
            )


def _tables(statement: str, dialect: Dialect) -> set[str] | None:
    with suppress(SqlRefused):
        SqlScope(dialect, ["*"]).admit(statement)
        return tables_read(parse_read(statement, dialect)[0], dialect)
    return None
