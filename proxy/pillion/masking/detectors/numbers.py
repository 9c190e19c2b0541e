"""Values made of digits. One pass finds runs of seven digits or more; each kind's shapes are tried only there."""

import re
from collections.abc import Callable, Collection

from pillion.masking.detectors import checksums, context, phones
from pillion.masking.detectors.candidate import Candidate
from pillion.masking.spans import Hit, Kind

_RUN = re.compile(r"[0-9](?=[0-9 .()-]{6})(?:[ .()-]{0,3}[0-9]){6}[0-9]*(?:[ .()-]{1,3}[0-9]+){0,4096}")
# Most runs are dates, hashes and ids. These two look at a run's start and spare them the shapes below.
_NEVER = re.compile(
    r"(?:[12][0-9]{3}-[01][0-9]-[0-3][0-9](?: [0-2][0-9])?|[0-9]{1,2}\.[0-9]{1,9}|[0-9]{20,})(?![ .()-]{0,3}[0-9])"
    r"|[0-9]+[a-df-w]"
)
_TELLING = re.compile(r"(?<=\+)|(?<=\+ )|[0-9]+[ .()-]{1,3}[0-9]|[01][0-9]{10}(?![0-9])|86|[02-6][0-9]{13}|[0-9]{17}")
_BETWEEN_ITEMS = re.compile(r"""(?:[\s"',;/、\x01]|or|and|或|和){1,24}""")
_LONGER_CODE = re.compile(r"[0-9]{4} [0-9]{4} \Z")


def _card(number: Candidate) -> bool:
    digits = number.digits
    if number.glued_after or not checksums.passes_luhn(digits) or digits[0] == "0":
        return False
    if checksums.has_issuer(digits) and not number.glued_before:
        inside_code = _LONGER_CODE.search(number.text, max(number.start - 10, 0), number.start)
        if not (inside_code and number.label_at == number.start) and not number.labelled_otherwise():
            return True
    timestamp = len(digits) == 13 and digits[0] == "1"
    return (
        not timestamp and context.says_card(number.text, number.label_at) and not number.labelled_otherwise(any_id=True)
    )


def _ssn(number: Candidate) -> bool:
    if number.glued_after:
        return False
    if context.says_ssn(number.text, number.label_at):
        return True
    area, _, rest = number.written.partition("-")
    issued = "001" <= area <= "899" and area != "666" and rest[:2] != "00" and rest[3:] != "0000"
    return len(rest) == 7 and issued and not number.glued_before and not number.labelled_otherwise()


def _resident_id(number: Candidate) -> bool:
    digits = number.digits
    if number.glued_after or not checksums.has_province_and_birthday(digits):
        return False
    if checksums.passes_resident_check(digits) and not number.glued_before:
        return True
    return context.says_resident_id(number.text, number.label_at)


# Each kind's fewest digits, and its shapes with the test that a match must also pass.
_SHAPES: dict[Kind, tuple[int, list[tuple[str, Callable[[Candidate], bool]]]]] = {
    Kind.CN_ID: (
        15,
        [(r"[1-8][0-9]{5}[ -]?[12][0-9]{3}[ -]?[0-9]{2}[ -]?[0-9]{2}[ -]?[0-9]{3}[0-9Xx]|[0-9]{15}", _resident_id)],
    ),
    Kind.CARD: (
        12,
        [
            (r"[0-9]{12,19}|[0-9]{4}([ .-] ?)(?:[0-9]{6}\1[0-9]{4,5}|[0-9]{4}\1[0-9]{4}\1[0-9]{1,7})", _card),
            (r"[0-9]{4}([ -])(?:[0-9]{4}\1){3}[0-9]{1,3}|[0-9]{6} [0-9]{10,13}", _card),
        ],
    ),
    Kind.US_SSN: (9, [(r"[0-9]{3}([ .-]?)[0-9]{2}\1[0-9]{4}", _ssn)]),
    Kind.PHONE: (7, phones.SHAPES),
}
KINDS = frozenset(_SHAPES)


class NumberDetector:
    def __init__(self, kinds: Collection[str], *, eager: bool) -> None:
        self._eager = eager
        self._shapes = [
            (kind, fewest, re.compile(f"(?<![0-9])(?:{shape})(?![0-9])"), accepts)
            for kind, (fewest, shapes) in _SHAPES.items()
            if kind in kinds
            for shape, accepts in shapes
        ]

    def __call__(self, text: str) -> list[Hit]:
        hits: list[Hit] = []
        label_at = last_end = 0
        for run in _RUN.finditer(text):
            start, end = run.span()
            listed = bool(hits and _BETWEEN_ITEMS.fullmatch(text, last_end, start))
            if _NEVER.match(text, start) or not (
                listed or _TELLING.match(text, start) or context.has_cue(text, start, end)
            ):
                continue
            if found := self._in_run(text, start, end, label_at if listed else None):
                label_at = label_at if listed else min(found)[0]
                last_end = max(hit[1] for hit in found)
                hits += found
        return hits

    def _in_run(self, text: str, start: int, end: int, label_at: int | None) -> list[Hit]:
        hits: list[Hit] = []
        for kind, fewest, shape, accepts in self._shapes:
            position, inherited = max(start - 2, 0), label_at  # two before, for "(+"; one after, for a final X
            while end - start >= fewest and (match := shape.search(text, position, end + 1)):
                number = Candidate(text, *match.span(), match.start() if inherited is None else inherited, self._eager)
                if not accepts(number):
                    position = match.start() + 1
                    continue
                if number.start <= start and number.end >= end and text[number.start - 1 : number.start] not in "+(":
                    return [(number.start, number.end, kind)]
                hits.append((number.start, number.end, kind))
                position, inherited = number.end, number.label_at
        return hits
