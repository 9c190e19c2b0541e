"""Works out what a call adds to its conversation, before it is sent and from its result."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pillion.conversations.provenance import Provenance
from pillion.conversations.state import MAX_CALL_BYTES, Change, Source
from pillion.core.labels import UNTRUSTED
from pillion.core.operation import Effect
from pillion.core.target import UrlTarget
from pillion.guards.destinations import destinations_in
from pillion.guards.guard import GuardContext
from pillion.guards.permitted import Permitted
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable


@dataclass
class Changes:
    context: GuardContext
    call: Permitted

    def __post_init__(self) -> None:
        rule, tracking = self.call.capability, self.context.policy.tracking(self.call.agent)
        self._provenance, self._max_body = Provenance(self.context.key.tokens), self.context.policy.config.max_body
        self._labels = dict.fromkeys(rule.labels, rule.name)
        self._trusted_fields = rule.trusted_fields if tracking.trust else ()
        self._is_a_source = tracking.sources and UNTRUSTED in rule.labels
        self._parts_seen = tracking.calls.get(rule.name)
        is_a_flow = rule.name in self.context.policy.flows  # whose steps count by themselves
        self._may_be_echoed = (
            tracking.echoes and self.call.effect is Effect.WRITE and not (is_a_flow or self.call.operation.model_api)
        )

    @property
    def read_arguments(self) -> bool:
        return bool(self._may_be_echoed or self._trusted_fields or self._parts_seen)

    @property
    def read_the_result(self) -> bool:
        return bool(self._trusted_fields or self._is_a_source or self._parts_seen is not None)

    def before_sending(self) -> Change:
        """Raises `Unreadable` if the call cannot be read, since its values could then come back as trusted."""
        approved: list[str] = []
        if self.call.is_approved and self.call.capability.destinations is not None:
            with suppress(Unreadable):
                groups = destinations_in(self.call, self._max_body).values()
                approved = [self._provenance.digest(value) for values in groups for value in values]
        written = self._provenance.written_in(self._arguments()) if self._may_be_echoed else ()
        return Change(labels=self._labels, approved=approved, written=written)

    def from_result(self, data: Any, now: float, *, has_succeeded: bool) -> Change:
        """Takes the data of a result, or of one event in it."""
        trusted: list[str] = []
        if has_succeeded and self._trusted_fields:
            with suppress(Unreadable):
                trusted = self._provenance.trusted_in(data, self._trusted_fields, self._arguments())
        source = Source(self.call.capability.name, self.call.id, now)
        appearances = [(source, self._provenance.appearing_in(data))] if self._is_a_source else []
        return Change(labels=self._labels, trusted=trusted, appearances=appearances)

    def as_seen(self, document: Any, now: float) -> list[tuple[str, str]]:
        """Records a successful call for `seen`, with the parts that a rule reads and that are small enough to keep."""
        if self._parts_seen is None:
            return []
        parts = {"time": repr(now)}
        for name in self._parts_seen:
            with suppress(Unreadable):
                if len(text := exact_json.dumps(self._values() if name == "args" else document)) < MAX_CALL_BYTES // 4:
                    parts[name] = text
        return [(self.call.capability.name, "{" + ",".join(f'"{name}":{text}' for name, text in parts.items()) + "}")]

    def _arguments(self) -> list[Any]:
        target = self.call.original.target
        in_path = target.url.segments if isinstance(target, UrlTarget) else []
        arguments, other_body = self.call.as_made(self._max_body)
        return [*in_path, *((each.name, each.value) for each in arguments), other_body]

    def _values(self) -> dict[str, Any]:
        return {each.name: each.value for each in self.call.as_made(self._max_body)[0]} | dict(self.call.values)
