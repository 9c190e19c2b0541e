"""One row of the table of providers, and how its paths are followed.

A path names members with dots. `*` stands for each item of a list.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from pillion.core.models import Usage
from pillion.masking.streams.deltas import Delta, Event, EventFormat, Key
from pillion.wire.documents import text_of

Trail = tuple[Any, ...]  # the containers on the way to a value, and then the value
_KEPT_IN_A_CARRIER = ("index", "type", "thought", "format")


def follow(document: Any, path: str) -> list[Trail]:
    trails: list[Trail] = [(document,)]
    for step in path.split("."):
        if step == "*":
            trails = [(*trail, item) for trail in trails if isinstance(trail[-1], list) for item in trail[-1]]
        else:
            trails = [
                (*trail, trail[-1][step]) for trail in trails if isinstance(trail[-1], dict) and step in trail[-1]
            ]
    return trails


def values_at(document: Any, *paths: str) -> Iterator[Any]:
    return (trail[-1] for path in paths for trail in follow(document, path))


class Report(NamedTuple):
    """Where usage is reported, and which of its members add up to the input and to the output."""

    path: str
    input: tuple[str, ...]
    output: tuple[str, ...] = ()

    def read(self, document: Any) -> Usage:
        reports = list(values_at(document, self.path)) if self.path else [document]
        counts = ((n for report in reports for n in values_at(report, *names)) for names in (self.input, self.output))
        return Usage(*(sum(min(n, 2**40) for n in each if isinstance(n, int) and n > 0) for each in counts))


@dataclass(frozen=True)
class Provider(EventFormat):
    paths: str  # a regular expression for how the paths end that ask a model for an answer
    recognised_by: Mapping[str, str]  # members of its events and responses, with a regular expression for each
    user_messages: tuple[str, ...]  # text, or a list of parts; a message with a `role` counts only if that is "user"
    output_limits: tuple[str, ...]
    usage: tuple[Report, ...]
    texts: tuple[str, ...]  # the running texts of a stream
    json_texts: tuple[str, ...] = ()
    not_text: Mapping[str, str] = field(default_factory=dict)  # events whose deltas are something else, such as audio
    owners: tuple[str, ...] = ()  # the members that tell apart texts at the same path; the first says what an end ends
    ends: Mapping[str, str] = field(default_factory=dict)  # where an event says that texts have ended, and how
    copies: tuple[str, ...] = ()  # what spells the text out again, token by token
    signed: str = ""  # a regular expression for blocks that must not change
    needs: str = ""  # a member that its events also have, where `recognised_by` alone would fit others too
    ends_without: str = ""  # an event that lacks this member ends its owner's texts
    required: tuple[str, ...] = ()  # members without which its SDK rejects an event

    def recognises(self, event: Event) -> bool:
        return _fits(event, self.recognised_by) and (not self.needs or self.needs in event)

    def user_texts(self, request: Any) -> list[str]:
        trails = (trail for path in self.user_messages for trail in follow(request, path))
        return [
            text_of(trail[-1]) for trail in trails if trail[-2].get("role", "user") == "user" and _is_a_message(trail)
        ]

    def deltas_in(self, event: Event) -> list[Delta]:
        if _fits(event, self.not_text):
            return []
        return [
            Delta(
                (*self._owners_in(trail), path),
                trail[-2],
                path.rpartition(".")[2],
                self._is_json(path, event),
                partial(self._carrier, path, trail),
            )
            for path in (*self.texts, *self.json_texts)
            if path.partition(".")[0] in event
            for trail in follow(event, path)
            if isinstance(trail[-1], str)
        ]

    def ended_by(self, event: Event) -> list[Key]:
        trails = [trail for path, how in self.ends.items() for trail in follow(event, path) if _says(trail[-1], how)]
        trails += [(event, None)] if self.ends_without and self.ends_without not in event else []
        return [self._owners_in(trail)[:1] if _has(trail, self.owners[:1]) else () for trail in trails]

    def drop_copies(self, event: Event) -> bool:
        found = [
            (trail[-2], path.rpartition(".")[2]) for path in self.copies for trail in follow(event, path) if trail[-1]
        ]
        for holder, name in found:
            holder[name] = [] if isinstance(holder[name], list) else None
        return bool(found)

    def _is_json(self, path: str, event: Event) -> bool:
        return path in self.json_texts or "arguments" in str(event.get("type"))

    def _owners_in(self, trail: Trail) -> Key:
        holders = [each for each in trail[:-1] if isinstance(each, dict)]
        first, *others = [[str(each[name]) for each in holders if name in each] for name in self.owners] or [[]]
        return *(first or ["0"]), *(owner for each in others for owner in each)

    def _carrier(self, path: str, trail: Trail, text: str) -> Event:
        """Makes an event like the one that `trail` leads through, but with only one text in it."""
        value: Any = text
        kept = *_KEPT_IN_A_CARRIER, *self.required
        for step, holder in zip(reversed(path.split(".")), reversed(trail[:-1]), strict=True):
            if step == "*":
                value = [value]
                continue
            is_top = holder is trail[0]
            plain = {name: item for name, item in holder.items() if not isinstance(item, dict | list)}
            others = {
                name: item
                for name, item in plain.items()
                if name in kept or item is None or (is_top and name not in self.texts)
            }
            value = others | {step: value}
        return dict(value)


def _says(value: Any, how: str) -> bool:
    return value not in (None, False, "") and bool(re.fullmatch(how, value if isinstance(value, str) else ""))


def _fits(event: Event, members: Mapping[str, str]) -> bool:
    return any(
        name in event and re.fullmatch(how, text if isinstance(text := event[name], str) else "")
        for name, how in members.items()
    )


def _has(trail: Trail, names: tuple[str, ...]) -> bool:
    return any(name in each for each in trail[:-1] if isinstance(each, dict) for name in names)


def _is_a_message(trail: Trail) -> bool:
    """Tells a message from an item such as a tool's output, which has a type and no role."""
    holder = trail[-2]
    return "role" in holder or "type" not in holder
