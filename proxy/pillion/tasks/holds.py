"""What an approver needs to know about a held call, beyond the call itself. It is stored encrypted with the task."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from pillion.conversations.provenance import Provenance
from pillion.guards.permitted import Permitted
from pillion.storage.keys import DataKey

_MESSAGES_KEPT = 20


@dataclass(frozen=True)
class HoldContext:
    reasons: list[str] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)  # the ids of those that failed, which an approval waives
    facts: dict[str, Any] = field(default_factory=dict)
    said: list[str] = field(default_factory=list)  # the user's words
    labels: list[str] = field(default_factory=list)
    untrusted: list[dict[str, Any]] = field(default_factory=list)  # each value, and the call where it first appeared

    @classmethod
    def of(cls, call: Permitted, key: DataKey) -> Self:
        conversation, provenance, reasons = call.context.conversation, Provenance(key.tokens), call.hold_reasons
        asserted = [call.options.user_request] if "user" in call.agent.asserts and not call.is_internal else []
        sources = {value: provenance.source_of(conversation, value) for each in reasons for value in each.untrusted}
        return cls(
            reasons=[each.text for each in reasons],
            requirements=[each.requirement for each in reasons if each.requirement],
            facts=dict(call.context.facts),
            said=list(filter(None, dict.fromkeys([*conversation.words.messages, *asserted])))[-_MESSAGES_KEPT:],
            labels=list(conversation.summary.labels),
            untrusted=[
                {"value": provenance.text_of(value), "first_seen": at and at._asdict()} for value, at in sources.items()
            ],
        )

    def covers(self, call: Permitted) -> bool:
        """Reports whether the approver saw every requirement that the call now fails."""
        return all(each.requirement in ("", *self.requirements) for each in call.hold_reasons)

    def packed(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def unpacked(cls, packed: bytes | None) -> Self:
        return cls(**json.loads(packed or b"{}"))
