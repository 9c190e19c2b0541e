"""Once a conversation is untrusted, holds a call that sends data or money to a place that nobody trusted named."""

from collections.abc import Iterator, Sequence
from typing import Any

from pillion.conversations.provenance import Provenance, Trust
from pillion.conversations.values import is_structured, links_in, spellings
from pillion.core.verdict import Allow, Hold, HoldReason, Verdict
from pillion.guards.guard import Guard
from pillion.guards.permitted import Permitted
from pillion.policy.capability import Capability
from pillion.policy.context import REQUEST_URL
from pillion.policy.policy import Policy
from pillion.wire.arguments import MISSING, ArgumentSource, member
from pillion.wire.documents import leaves
from pillion.wire.errors import Unreadable
from pillion.wire.exact_json import MAX_DEPTH
from pillion.wire.values import replace

_VALUES_SHOWN = 20
_REASON = "The conversation has read untrusted text, and {} came from neither the user nor a trusted field."


class DestinationGuard(Guard):
    name = "destinations"
    yields_to_monitor = True
    checks_facts = False

    @staticmethod
    def applies(capability: Capability, policy: Policy) -> bool:
        return capability.destinations is not None

    def decide(self, call: Permitted) -> Verdict[Permitted]:
        conversation, provenance = call.context.conversation, Provenance(self._context.key.tokens)
        # A task's arguments were fixed, and checked, before whatever the conversation has read since.
        if call.task or not conversation.is_untrusted:
            return Allow(call, "not checked: the conversation is not untrusted")
        reasons, relies_on_approval = [], False
        for what, values in destinations_in(call, self._max_body).items():
            untrusted: list[str] = []
            for value in values:
                if (trust := provenance.trust_in(conversation, value)) is Trust.APPROVED:
                    relies_on_approval = True
                elif trust is Trust.NONE:
                    untrusted.append(spellings(value)[0])
                    if len(untrusted) == _VALUES_SHOWN:
                        break
            if untrusted:
                reasons.append(HoldReason(_REASON.format(what), untrusted=tuple(untrusted)))
        if reasons:
            return Hold(tuple(reasons))
        return Allow(replace(call, relies_on_approval=True) if relies_on_approval else call, "all are trusted")


def destinations_in(call: Permitted, max_body: int) -> dict[str, list[Any]]:
    """Finds the values of a call's destinations and the links in its other arguments, by what to call them."""
    names, found = call.capability.destinations or (), dict[str, list[Any]]()
    arguments, other_body = call.as_made(max_body)
    for name in names:
        if name == REQUEST_URL:
            found["the URL"] = [str(call.original.target)]
        elif other_body is not None:
            raise Unreadable(f'"{name}" must be in a JSON object, a form or a multipart body')
        else:
            first, *deeper = name.split(".") if "." in name and name not in arguments.names() else [name]
            given = arguments.find(first, repeats=True, nested=bool(deeper))
            found[f'"{name}"'] = list(dict.fromkeys(_values_at(given.value, deeper))) if given else []
    known = {value for values in found.values() for value in values}
    in_the_url = (ArgumentSource.PATH, ArgumentSource.QUERY) if REQUEST_URL in names else ()
    others = [(each.name, each.value) for each in arguments if each.source not in in_the_url]
    texts = (text for text in leaves([others, other_body], with_keys=True) if isinstance(text, str))
    links = (link for text in texts if text not in known for link in links_in(text))
    return found | {"a link in the call": list(dict.fromkeys(links))}


def _values_at(value: Any, path: Sequence[str], depth: int = 0) -> Iterator[Any]:
    """Yields the scalars under a path, which passes through lists."""
    if depth > MAX_DEPTH:
        raise Unreadable(f"its JSON is nested more than {MAX_DEPTH} deep")
    if isinstance(value, list):
        for item in value:
            yield from _values_at(item, path, depth + 1)
    elif isinstance(value, dict) and path:
        yield from _values_at(member(value, path[0]), path[1:], depth + 1)
    elif isinstance(value, dict):  # its keys may be addresses, as in {"ann@a.example": "read"}
        plain = set(leaves(value))
        yield from (
            each for each in leaves(value, with_keys=True) if each != "" and (each in plain or is_structured(each))
        )
    elif value is not MISSING and value not in (None, ""):
        yield value
