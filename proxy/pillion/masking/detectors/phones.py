"""Phone numbers: by shape where the shape is telling, and otherwise only beside a word that says so."""

import re
from collections.abc import Callable

from pillion.masking.detectors import context
from pillion.masking.detectors.candidate import Candidate

# How many digits a number has with its country code, where that is narrower than E.164's range.
_LENGTHS = {
    **dict.fromkeys(("1", "7", "27", "31", "33", "34", "41", "48", "61", "852", "853"), (11, 11)),
    **dict.fromkeys(("45", "47", "65"), (10, 10)),
    **dict.fromkeys(("44", "81", "82", "886"), (11, 12)),
    "86": (12, 13),
    "91": (12, 12),
}
_MOBILE_PREFIX = "1(?:[3589][0-9]|4[4-9]|6[2567]|7[0-8])"
_GROUP = re.compile(r"\(0\)|[0-9]+")
_EXTENSION = re.compile(r" ?(?:x|ext\.? ?|转)[0-9]{1,6}(?![0-9])", re.IGNORECASE)
_DECIMAL_OR_ROUND = re.compile(r"\+?[0-9]+\.[0-9]+|\+?[0-9]{1,3}(?:[ .][0-9]{3})*[ .]000")
_DATE_OR_ADDRESS = re.compile(
    r"(?:(?:19|20)[0-9]{2}[-.][01]?[0-9][-.][0-3]?[0-9]|[0-3]?[0-9][-.][0-3]?[0-9][-.](?:19|20)[0-9]{2})(?![0-9])"
    r"|(?:[12]?[0-9]{1,2}\.){3}[0-9]{1,3}$"
)


def _labelled(number: Candidate) -> bool:
    return context.says_phone(number.text, number.label_at, number.end)


def _stands_alone(number: Candidate) -> bool:
    if extension := _EXTENSION.match(number.text, number.end):
        number.end = extension.end()
    if number.glued_after:
        return False
    return not number.glued_before or (not number.text[number.start - 1].isdigit() and _labelled(number))


def _international(number: Candidate) -> bool:
    """Ends the number at the last group that its country's lengths allow: more digits may follow it."""
    prefix = 1 if number.written[0] == "+" else 2
    digits = number.digits.removeprefix("00")
    shortest, longest = next((_LENGTHS[digits[:n]] for n in (1, 2, 3) if digits[:n] in _LENGTHS), (10, 14))
    count, end = 0, 0
    for group in _GROUP.finditer(number.text, number.start + prefix, number.end):
        count += 0 if group[0] == "(0)" else len(group[0])
        if shortest <= count <= longest:
            end = group.end()
    number.end = end
    if not end or _DECIMAL_OR_ROUND.fullmatch(number.written):
        return False
    if prefix == 2 and (number.written.isdigit() or number.labelled_otherwise(any_id=True)):
        return False
    return _stands_alone(number)


def _telling(number: Candidate) -> bool:
    return _stands_alone(number) and not number.labelled_otherwise(any_id=number.written.isdigit())


def _chinese_mobile(number: Candidate) -> bool:
    mebibytes = number.written.isdigit() and int(number.written) % 2**20 == 0
    amount = not number.eager and context.says_amount(number.text, number.end) and not _labelled(number)
    return not mebibytes and not amount and _telling(number)


def _north_american(number: Candidate) -> bool:
    sizes = all(group.isdigit() and int(group).bit_count() == 1 for group in number.written.split(" "))
    return not sizes and _telling(number)


def _national(number: Candidate) -> bool:
    return 10 <= len(number.digits) <= 11 and not _DATE_OR_ADDRESS.match(number.written) and _telling(number)


def _any_with_label(number: Candidate) -> bool:
    if not 7 <= len(number.digits) <= 15 or _DATE_OR_ADDRESS.match(number.written):
        return False
    decimal = number.written.count(".") == 1 and number.written.replace(".", "").isdigit()
    timestamp = len(number.written) == 13 and number.written.isdigit() and number.written[0] == "1"
    return not timestamp and not (decimal and len(number.digits) > 7) and _labelled(number) and _stands_alone(number)


SHAPES: list[tuple[str, Callable[[Candidate], bool]]] = [
    (r"(?:\+ ?|00)[1-9][0-9]{0,13}(?:[ .()-]{1,3}[0-9]{1,12}){0,7}", _international),
    (rf"(?:\(\+?86\) ?|(?:00)?86[ -]?)?{_MOBILE_PREFIX}[ .-]?[0-9]{{4}}[ .-]?[0-9]{{4}}", _chinese_mobile),
    (r"(?:\(0[1-9][0-9]{1,2}\) ?|0[1-9][0-9]{1,2}[ -])[2-9][0-9]{2,3}[ -]?[0-9]{4}", _telling),  # a Chinese landline
    (r"(?:1[ .-]?)?(?:\([2-9][0-9]{2}\)[ -]?[0-9]{3}[ .-]?|[2-9][0-9]{2}[ .-][0-9]{3}[ .-])[0-9]{4}", _north_american),
    (r"(?:\(0[1-9][0-9]{0,3}\) ?[0-9]{2,4}|0[1-9][0-9]{0,3})([ .-])[0-9]{2,8}(?:\1[0-9]{2,4}){0,3}", _national),
    (r"07[1-9][0-9]{8}", _telling),  # a British mobile
    (r"(?<![0-9][ .-])(?:\+|\(\+?)?[0-9]{1,15}(?:[ .()-]{1,3}[0-9]{1,12}){0,6}", _any_with_label),
]
