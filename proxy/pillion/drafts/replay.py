"""What other rules would have made of the calls in audit."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cache
from typing import NamedTuple

from pillion.audit.ids import is_masked
from pillion.audit.redaction import Redactor
from pillion.checking.dry_run import Simulation
from pillion.core.caller import EndUser
from pillion.core.labels import UNTRUSTED
from pillion.drafts.recorded import HIDDEN, Recorded, filled_in
from pillion.masking.tokens import TOKEN
from pillion.policy.capability import Capability
from pillion.policy.monitoring import UNLISTED
from pillion.policy.patterns import Rank
from pillion.policy.policy import Policy
from pillion.policy.proxied import GitCapability
from pillion.storage.keys import DataKey

_PASSES = ("allow", "approval_pending")
_OF_THE_RULES_ALONE = ("not_allowed", "bad_arguments", "policy_refused", "sql_refused", "data_blocked", *_PASSES)
_BEFORE_THE_RULES = ("agent_degraded", "rate_limited", "overloaded", "too_large", "store_unavailable")
_BOUNDARY = re.compile(r"--([\w'()+,./:=?-]{1,70})\r\n")


class Replayed(NamedTuple):
    call: Recorded
    verdict: str | None  # None if the record does not tell enough
    why: str

    @property
    def differs(self) -> bool:
        if self.call.verdict in _OF_THE_RULES_ALONE and not _was_settled_later(self.call):
            return self.verdict != self.call.verdict
        return self.verdict not in _PASSES  # the ledger or the upstream had stopped it


def replay(central: Policy, calls: Iterable[Recorded]) -> Iterator[Replayed]:
    @cache
    def tells_ids_apart(agent: str, host: str) -> bool:
        policy = central.for_agent(agent)
        urls = [*(each.match.url for each in policy.proxied), *(each.url for each in policy.deny)]
        segments = (segment for url in urls if host.endswith(url.host.lstrip("*")) for segment in url.segments)
        return any(each.rank is Rank.PARTIAL or HIDDEN.search(redact("".join(each.pieces))) for each in segments)

    redact = Redactor().text
    known: dict[int, tuple[str, Capability | None, str]] = {}
    labels_by_conversation: defaultdict[object, set[str]] = defaultdict(set)
    key, rules = DataKey.ephemeral(), (rule for each in central.with_teams for rule in each.capabilities.values())
    reads_the_time = any("now" in each.variables for rule in rules for each in rule.expressions)
    for call in calls:
        policy, through = central.for_agent(call.agent), tuple(call.record["notes"].get("through", ()))
        if not (agent := policy.agents.get(call.agent)):
            yield Replayed(call, "unknown_agent", "the new rules have no such agent")
            continue
        if call.path_is_cut or (
            call.url and HIDDEN.search(call.url.path) and tells_ids_apart(call.agent, call.url.host)
        ):
            yield Replayed(call, None, "its path is masked or cut")
            continue
        words, body = _as_sent(call, policy)
        target = call.record["notes"].get("amz_target")
        user, labels = call.record["user"], labels_by_conversation[call.conversation]
        labels.update(call.record["notes"].get("labels", ()))  # for what it read before the replay begins
        if (
            same := hash(
                (
                    call.agent,
                    user,
                    frozenset(labels),
                    reads_the_time and call.record["time"],
                    through,
                    target,
                    *words,
                    body,
                )
            )
        ) not in known:
            now = datetime.fromisoformat(call.record["time"]).timestamp()
            simulation = Simulation(policy, agent, user and EndUser(user, {}), now, key=key, through=through)
            simulation.assume(labels)
            run = simulation.judge(words, body or None, _headers_for(body, target))
            why = run.refusal.detail if run.refusal else f"by {run.capability}"
            known[same] = run.verdict, policy.capabilities.get(run.capability or ""), why
        verdict, rule, why = known[same]
        doubt = _doubt(call, verdict, rule) or (rule and _missing_context(call, verdict, rule, labels))
        if rule and (verdict in _PASSES or doubt):
            labels.update(rule.labels)
        yield Replayed(call, None, doubt) if doubt else Replayed(call, verdict, why)


def _as_sent(call: Recorded, policy: Policy) -> tuple[list[str], str]:
    """Rebuilds a recorded call as its words and body.

    What is cut is left out, so that a rule that does not read it can still decide.
    """
    (kind, place, *name), body = call.words, filled_in(call.body) if call.body_is_whole else ""
    is_mcp = call.url and policy.matcher.is_mcp(call.url)
    if call.subject and is_mcp and not body:
        kind, *name = call.subject
    if kind == "protocol":
        return ["GET" if is_mcp else "POST", filled_in(place)], ""
    return [kind, filled_in(place), *name], body


def _headers_for(body: str, amz_target: str | None) -> dict[str, str]:
    if amz_target:
        return {"x-amz-target": amz_target, "content-type": "application/x-amz-json-1.1"}
    boundary = _BOUNDARY.match(body)
    return {"content-type": f'multipart/form-data; boundary="{boundary[1]}"'} if boundary else {}


def _doubt(call: Recorded, verdict: str, rule: Capability | None) -> str | None:
    """Returns the reason why the verdict on the record may not be the verdict on the call."""
    record, was = call.record, call.verdict
    texts = call.body, record["url"]
    is_hidden = any(map(HIDDEN.search, texts))
    if is_hidden and (verdict == "bad_request" or (rule and rule.inspects_requests)):
        return f"{rule.name if rule else 'a rule'} reads its request, which is masked or cut"
    if record["url"].endswith("/git-receive-pack") and is_hidden and isinstance(rule, GitCapability):
        return "its refs are masked or cut"
    if verdict == was:
        return None
    if call.subject and call.subject[0] != "protocol" and (not call.subject[1] or HIDDEN.search(call.subject[1])):
        return "its name is masked or cut"
    if rule and rule.unmask and any(map(TOKEN.search, texts)):
        return "it holds a token, which only the sidecar's key reads"
    if was == "data_blocked" or (was == "bad_arguments" and is_hidden and verdict in _PASSES):
        return "it turned on a value that is not kept"
    if was == "not_allowed" and record["capability"] not in (None, UNLISTED):
        return "it was refused for what is not kept, like a header or its host's address"
    if was in _BEFORE_THE_RULES and verdict not in _PASSES:
        return f"it got {was} before the rules had decided; they now give {verdict}"
    return None


def _missing_context(call: Recorded, verdict: str, rule: Capability, labels: set[str]) -> str | None:
    """Returns the part of a call's context that its rule reads and that audit does not keep."""
    if rule.facts and verdict == "fact_unavailable":
        return f"{rule.name} reads facts, which are not kept"
    if any(each.functions for each in rule.expressions):
        return f"{rule.name} reads the user's words or earlier results, which are not kept"
    if rule.destinations is not None and UNTRUSTED in labels and verdict == "approval_pending":
        return "its conversation is untrusted, and the values that it trusted are not kept"
    reads_claims = any("claims" in each.members_of("user") for each in rule.expressions)
    if (user := call.record["user"]) and (reads_claims or (rule.reads_user and is_masked(user))):
        return f"{rule.name} reads the end user, whose claims and masked id are not kept"
    return None


def _was_settled_later(call: Recorded) -> bool:
    """Reports whether a record's verdict depends on more than the rules.

    A stored response does not tell whether its write had been held, and a connector's or a step's refusal is not its
    rule's.
    """
    notes = call.record["notes"]
    return "replayed" in notes or (call.record["decision"] == "refuse" and ("connector" in notes or "steps" in notes))
