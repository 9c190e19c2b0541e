"""A rule file for the calls in audit that the rules in force do not allow."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

from pillion.drafts.paths import ANY_DEPTH, ID
from pillion.drafts.recorded import HIDDEN, Recorded
from pillion.drafts.shapes import Seen, Shape, shapes_of
from pillion.drafts.statements import sql_key
from pillion.drafts.writing import capability, comment, fresh_name, inline
from pillion.policy import lint
from pillion.policy.bounding import violations
from pillion.policy.data_scope import Mask
from pillion.policy.match import SAFE_METHODS
from pillion.policy.matching import Matcher
from pillion.policy.policy import Policy
from pillion.policy.proxied import McpCapability, ProxiedCapability
from pillion.policy.rule_tests import RuleTest
from pillion.policy.rules import Agent
from pillion.policy.sessions import all_of
from pillion.protocols.models.providers import is_model_path
from pillion.wire.errors import Unreadable
from pillion.wire.url import Url

_USUAL_TIMEOUT, _MODEL_TIMEOUT = 60, 120


def learn(policy: Policy, calls: Iterable[Recorded]) -> str:
    shapes = shapes_of(call for call in calls if _is_missing(policy, call))
    names, lines, tests = {*policy.capabilities, "mcp", "passthrough", "unlisted"}, [], []
    for shape, seen in shapes.items():
        draft = _Draft(policy, shape, seen)
        name = fresh_name(draft.words, names)
        if reason_to_refuse := draft.reason_to_refuse():
            what = " ".join([shape.method, draft.url, *shape.subject]).strip()
            lines += ["", comment(f"Left out, since it {reason_to_refuse}: {what}", "  ")]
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
    if call.verdict != "not_allowed" or not agent or not url or method == "CONNECT":
        return False
    if matcher.denial(method, url, call.subject):
        return False
    if call.subject and matcher.is_mcp(url):
        return call.subject[0] != "protocol" and not matcher.mcp_capability(agent, url, call.subject)
    return not matcher.is_mcp(url) and not matcher.capability(agent, method, url)


class _Draft:
    def __init__(self, policy: Policy, shape: Shape, seen: Seen) -> None:
        self._policy, self._shape, self._seen = policy, shape, seen
        holes = (f"{{id{n if n > 1 else ''}}}" for n in count(1))
        self.url = "/".join([shape.origin, *(next(holes) if each == ID else each for each in shape.segments)])
        self._example = "/".join([shape.origin, *("1" if each in (ID, ANY_DEPTH) else each for each in shape.segments)])
        self._url = url = Url.parse(self._example)
        self._bounds = policy.bounds_on(url) or []
        self._neighbours = [each for each in policy.matcher.near(url) if self._is_like(each)]

        self.remarks = [f"{seen.calls} call(s) by {', '.join(sorted(seen.agents))}."]
        if seen.refused:
            self.remarks.append(f"{seen.refused} of them were refused. Keep this only if that was a mistake.")
        if self._neighbours:
            self.remarks.append(f"Compare its guards with: {', '.join(each.name for each in self._neighbours)}.")
        roles = sorted({self._narrowest_role(agent) for agent in seen.agents})
        self.keys: dict[str, Any] = {"match": self._match(), "roles": roles}
        self._propose_sql()
        self._propose_masks()
        self._propose_approval()
        if self._asks_a_model:
            self.remarks.append("Its path is a model's. If it sends or changes something instead, remove effect: read.")
        if self._asks_a_model or seen.slowest > _USUAL_TIMEOUT / 2:
            self.keys["timeout"] = {"read": f"{max(round(seen.slowest * 3), _MODEL_TIMEOUT * self._asks_a_model)}s"}

    @property
    def _asks_a_model(self) -> bool:
        return self._shape.method == "POST" and not self._shape.subject and is_model_path(self._url.path)

    @property
    def words(self) -> str:
        shape = self._shape
        literals = [each for each in shape.segments if each not in (ID, ANY_DEPTH)]
        return shape.subject[1] if shape.subject else " ".join([shape.method, *literals[-2:]])

    def reason_to_refuse(self) -> str | None:
        policy = self._policy
        if "protocol" in self._shape.subject[:1]:
            return "is an MCP server on which no tool was called; monitor mode will show which are needed"
        if any(not each or "*" in each or HIDDEN.search(each) for each in self._shape.subject):
            return "has a name that is masked, cut or holds a *"
        try:
            rule = (McpCapability if self._shape.subject else ProxiedCapability).model_validate(self.keys)
        except ValueError:
            return "cannot be written as a rule"
        if breach := next((it for each in policy.ceilings for it in violations(rule, each, policy)), None):
            return f"{breach} under the ceiling"
        if test := next((each for each in policy.tests if self._would_fail(each, rule)), None):
            return f"is forbidden by the test at {test.place}"
        if self._neighbours and any(lint.errors(replace(policy, capabilities={**policy.capabilities, "": rule}))):
            return f"would tie with {' or '.join(each.name for each in self._neighbours)}, which you could widen"
        return None

    def tests(self) -> list[dict[str, Any]]:
        shape, sql = self._shape, self.keys.get("sql")
        kind, name = shape.subject or (shape.method, "")
        words = [kind, self._example, *filter(None, [name.replace(ID, "1")])]
        if " ".join(words).split() != words or self._policy.matcher.denial(shape.method, self._url):
            return []
        is_held = self.keys.get("approval", "none") != "none"
        test = {"agent": min(self._seen.agents), "call": " ".join(words)}
        passes = "approval_pending" if is_held else "allow"
        if not sql:
            return [test | {"expect": passes}]
        cases = ("SELECT 1", passes), (f"DELETE FROM {sql['tables'][0]}", "sql_refused")
        return [
            {**test, "expect": expect, "data": {sql["field"]: text} if "field" in sql else text}
            for text, expect in cases
        ]

    def _match(self) -> dict[str, Any]:
        shape = self._shape
        url = f"ws{self.url.removeprefix('http')}" if self._seen.has_websocket else self.url
        match: dict[str, Any] = {"method": shape.method, "url": url}
        if shape.subject:
            kind, name = shape.subject
            match = {"url": self.url, kind: name.replace(ID, "*") if kind == "resource" else name}
        return match | ({"encoded_slash": True} if self._seen.has_encoded_slash else {})

    def _is_like(self, rule: ProxiedCapability) -> bool:
        subject = self._shape.subject
        if "protocol" in subject[:1]:
            return False
        return bool(rule.match.rank_for(subject)) if subject else rule.match.takes(self._shape.method)

    def _would_fail(self, test: RuleTest, rule: ProxiedCapability) -> bool:
        if test.expect != "not_allowed" or not test.call:
            return False
        agent = self._policy.agents.get(test.agent or "") or Agent.model_construct(roles=test.roles)
        matcher, (kind, place, *name) = Matcher([rule], self._policy.deny, ()), test.call.split()
        with suppress(Unreadable):
            url, subject = Url.parse(place), (kind.lower(), name[0]) if name else None
            if matcher.denial(kind.upper(), url, subject):
                return False
            if subject:
                return bool(matcher.mcp_capability(agent, url, subject))
            return not rule.match.is_mcp and bool(matcher.capability(agent, kind.upper(), url))
        return False

    def _narrowest_role(self, agent: str) -> str:
        everyone = self._policy.agents.values()
        return min(self._policy.agents[agent].roles, key=lambda role: sum(role in each.roles for each in everyone))

    def _propose_sql(self) -> None:
        sql, refused = sql_key(self._seen.statements)
        if sql and (others := refused + self._seen.without_a_statement):
            self.remarks.append(f"Its SQL is unguarded, since {others} call(s) held no plain read. To refuse those:")
            self.remarks.append(f"  sql: {inline(sql)}")
        elif sql:
            self.keys["sql"] = sql
            self.remarks.append("The dialect is a guess.")
            if any(each.is_cut for each in self._seen.statements):
                self.remarks.append("Audit cut a statement short, so a table may be missing.")
        elif self._seen.statements:
            self.remarks.append("It carries SQL whose tables could not be told. Consider an sql key.")

    def _propose_masks(self) -> None:
        """Proposes masks from the traffic, the ceiling, and other roles' rules on this URL."""
        masks = [mask for each in self._neighbours for mask in each.masks]
        masks += [Mask.model_construct(**dict(each.mask)) for each in self._bounds]
        joined = all_of(masks, self._seen.in_responses)
        lists = {key: sorted(getattr(joined, key)) for key in ("request", "response", "fields")}
        if mask := {key: value for key, value in {**lists, "patterns": joined.patterns}.items() if value}:
            self.keys["mask"] = mask
        if kinds := ", ".join(sorted(self._seen.in_requests)):
            self.remarks.append(f"Its requests held: {kinds}. Consider mask.request.")

    def _propose_approval(self) -> None:
        shape = self._shape
        if shape.method in SAFE_METHODS or shape.subject[:1] in (("resource",), ("prompt",)):
            return
        if needed := next((each.approval for each in reversed(self._bounds) if each.approval), None):
            self.keys |= {"effect": "write"} if "sql" in self.keys else {}
            self.keys["approval"] = {"roles": list(needed.roles or ["approver"]), "approvers": needed.approvers}
        elif self._asks_a_model:
            self.keys["effect"] = "read"
            self.remarks.append("A call to a model, which changes nothing.")
        elif "sql" not in self.keys:
            self.keys["approval"] = "none"
            self.remarks.append("A write. Remove `approval: none` to hold it, or put `effect: read` in its place.")
