"""What other rules would have made of the calls in audit."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from pillion.audit.redaction import Redactor
from pillion.drafts.recorded import HIDDEN, Recorded, filled_in
from pillion.masking.tokens import TOKEN
from pillion.policy.capability import Capability
from pillion.policy.monitoring import UNLISTED
from pillion.policy.patterns import Rank
from pillion.policy.policy import Policy
from pillion.runtime.dry_run import dry_run

_PASSES = ("allow", "approval_pending")
_OF_THE_RULES_ALONE = ("not_allowed", "bad_arguments", "sql_refused", "data_blocked", *_PASSES)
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


def replay(policy: Policy, calls: Iterable[Recorded]) -> Iterator[Replayed]:
    @cache
    def tells_ids_apart(host: str) -> bool:
        urls = [*(each.match.url for each in policy.proxied), *(each.url for each in policy.deny)]
        segments = (segment for url in urls if host.endswith(url.host.lstrip("*")) for segment in url.segments)
        return any(each.rank is Rank.PARTIAL or HIDDEN.search(redact("".join(each.pieces))) for each in segments)

    redact = Redactor().text
    known: dict[int, tuple[str, str | None, str]] = {}
    for call in calls:
        if not (agent := policy.agents.get(call.agent)):
            yield Replayed(call, "unknown_agent", "the new rules have no such agent")
            continue
        if call.path_is_cut or (call.url and HIDDEN.search(call.url.path) and tells_ids_apart(call.url.host)):
            yield Replayed(call, None, "its path is masked or cut")
            continue
        words, body = _as_sent(call, policy)
        if (key := hash((call.agent, *words, body))) not in known:
            run = dry_run(policy, agent, words, body or None, _headers_for(body))
            why = run.refusal.detail if run.refusal else f"by {run.capability}"
            known[key] = run.verdict, run.capability, why
        verdict, name, why = known[key]
        doubt = _doubt(call, verdict, policy.capabilities.get(name or ""))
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


def _headers_for(body: str) -> dict[str, str]:
    boundary = _BOUNDARY.match(body)
    return {"content-type": f'multipart/form-data; boundary="{boundary[1]}"'} if boundary else {}


def _doubt(call: Recorded, verdict: str, rule: Capability | None) -> str | None:
    """Returns the reason why the verdict on the record may not be the verdict on the call."""
    record, was = call.record, call.verdict
    texts = call.body, record["url"]
    is_hidden = any(map(HIDDEN.search, texts))
    if is_hidden and (verdict == "bad_request" or (rule and rule.inspects_requests)):
        return f"{rule.name if rule else 'a rule'} reads its request, which is masked or cut"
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


def _was_settled_later(call: Recorded) -> bool:
    """Reports whether a record's verdict depends on more than the rules.

    A stored response does not tell whether its write had been held, and a connector's refusal is not the rules'.
    """
    notes = call.record["notes"]
    return "replayed" in notes or (call.record["decision"] == "refuse" and "connector" in notes)
