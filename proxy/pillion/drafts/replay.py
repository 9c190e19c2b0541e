"""What other rules would have made of the calls in audit."""

from collections.abc import AsyncIterator, Iterable
from functools import lru_cache
from typing import NamedTuple

from pillion.audit.redaction import Redactor
from pillion.drafts.recorded import HIDDEN, Recorded
from pillion.policy.patterns import Rank
from pillion.policy.policy import Policy
from pillion.runtime.rehearsal import rehearse

_OF_THE_RULES_ALONE = ("not_allowed", "bad_arguments", "sql_refused", "data_blocked", "approval_pending", "allow")


class Replayed(NamedTuple):
    call: Recorded
    verdict: str | None  # None if the record does not tell enough
    why: str

    @property
    def differs(self) -> bool:
        if self.call.verdict in _OF_THE_RULES_ALONE:
            return self.verdict != self.call.verdict
        return self.verdict not in ("allow", "approval_pending")  # a limit, the ledger or the upstream had stopped it


async def replay(policy: Policy, calls: Iterable[Recorded]) -> AsyncIterator[Replayed]:
    @lru_cache
    def tells_ids_apart(host: str) -> bool:
        urls = [*(each.match.url for each in policy.capabilities.values()), *(each.url for each in policy.deny)]
        segments = (segment for url in urls if host.endswith(url.host.lstrip("*")) for segment in url.segments)
        return any(each.rank is Rank.PARTIAL or HIDDEN.search(redact("".join(each.pieces))) for each in segments)

    redact = Redactor().text
    known: dict[int, tuple[str, str | None, str]] = {}
    for call in calls:
        if not (agent := policy.agents.get(call.agent)):
            yield Replayed(call, "unknown_agent", "the new rules have no such agent")
            continue
        is_the_protocols = call.words[0] == "protocol"
        words, body = (["GET", call.words[1]], "") if is_the_protocols else (call.words, call.body)
        if (key := hash((call.agent, *words, body))) not in known:
            rehearsal = await rehearse(policy, agent, words, body or None, {})
            known[key] = (
                rehearsal.verdict,
                rehearsal.capability,
                rehearsal.refusal.detail if rehearsal.refusal else f"by {rehearsal.capability}",
            )
        verdict, name, why = known[key]
        rule, url = policy.capabilities.get(name or ""), call.url
        if url and HIDDEN.search(url.path) and tells_ids_apart(url.host):
            yield Replayed(call, None, "its path is masked")
        elif (verdict == "bad_request" or (rule and rule.inspects_requests)) and any(
            map(HIDDEN.search, (body, *words))
        ):
            yield Replayed(call, None, f"{name or 'a rule'} reads its request, which is masked or cut")
        elif call.verdict == "data_blocked":
            yield Replayed(call, None, "it turned on a value that is not kept")
        else:
            yield Replayed(call, verdict, why)
