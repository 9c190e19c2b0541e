"""Runs the detectors for a set of kinds over a text, once."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable
from copy import copy

from pillion.masking.detectors import numbers
from pillion.masking.detectors.emails import find_emails
from pillion.masking.detectors.exemptions import is_exempt
from pillion.masking.detectors.ibans import find_ibans
from pillion.masking.detectors.patterns import PatternDetector, PatternGroup
from pillion.masking.detectors.secrets import find_secrets
from pillion.masking.spans import Hit, Kind, Span, merged
from pillion.masking.tokens import find_tokens
from pillion.masking.view import View

Detector = Callable[[str], list[Hit]]


_DETECTED = frozenset(Kind)
_DETECTORS: dict[str, Detector] = {Kind.EMAIL: find_emails, Kind.IBAN: find_ibans, Kind.SECRET: find_secrets}


class Finder:
    def __init__(
        self,
        kinds: Collection[str] = (),
        patterns: Iterable[PatternDetector] = (),
        *,
        eager: bool = False,
        tokens: Collection[str] = (),
    ) -> None:
        """Creates a finder for some kinds of value.

        With `eager`, a value is found even where its label says that it is an order number or the like. A token is not
        a value, unless its kind is among `tokens`.
        """
        self.kinds, self.patterns, self._tokens = frozenset(kinds), tuple(patterns), tokens
        self._eager = eager
        self._detectors: list[Detector] = [
            *(detector for kind, detector in _DETECTORS.items() if kind in kinds),
            *([PatternGroup(self.patterns)] if len(self.patterns) > 4 else self.patterns),
        ]
        if numbers.KINDS.intersection(kinds):
            self._detectors.append(numbers.NumberDetector(kinds, eager=eager))

    def also(self, detector: Detector) -> "Finder":
        finder = copy(self)
        finder._detectors = [*self._detectors, detector]
        return finder

    def find(self, text: str) -> list[Span]:
        """Returns the values in `text`, in order and never overlapping."""
        if not self._detectors and not self._tokens:
            return []
        view = View(text)
        hits = merged([hit for detector in self._detectors for hit in detector(view.text)])
        if hits and not self._eager:
            hits = [hit for hit in hits if hit[2] not in _DETECTED or not is_exempt(view.text, hit)]
        if (hits or self._tokens) and (tokens := find_tokens(view.text)):
            hits = [hit for hit in hits if not _inside_one_of(tokens, hit)]
            hits = merged(hits + [token for token in tokens if token[2] in self._tokens])
        return [
            Span(view.original_offset(start), view.original_end(end), kind, view.value(start, end))
            for start, end, kind in hits
        ]

    def find_labelled(self, label: str, text: str) -> list[Span]:
        """Returns the values in `text`, when its label stands elsewhere, as a column's heading does."""
        shift = len(label) + 2
        spans = self.find(f"{label}: {text}")
        return [span._replace(start=span.start - shift, end=span.end - shift) for span in spans if span.start >= shift]


def _inside_one_of(tokens: list[Hit], hit: Hit) -> bool:
    index = bisect_left(tokens, (hit[0] + 1,)) - 1
    return index >= 0 and hit[1] <= tokens[index][1]
