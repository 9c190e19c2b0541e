"""International bank account numbers: a country, that country's length, and the check digits."""

import re

import re2

from pillion.masking.detectors.checksums import passes_mod_97
from pillion.masking.spans import Hit, Kind

_COUNTRIES_BY_LENGTH = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
LENGTHS = {country: length for length, countries in _COUNTRIES_BY_LENGTH.items() for country in countries.split()}
_START = re2.compile(rf"(?i)(?:\b|_|iban)(?:{'|'.join(LENGTHS)})[ ]?[0-9]{{2}}[ -]?[a-z0-9]{{4}}".encode())
_PREFIX = re.compile(r"_|iban|", re.IGNORECASE)
_WHOLE = {n: re.compile(rf"(?:[A-Za-z0-9][ -]?){{{n - 1}}}[A-Za-z0-9](?![A-Za-z0-9])") for n in _COUNTRIES_BY_LENGTH}


def find_ibans(text: str) -> list[Hit]:
    hits: list[Hit] = []
    for opening in _START.finditer(text.encode("ascii", "replace")):
        prefix = _PREFIX.match(text, opening.start())
        start = prefix.end() if prefix else opening.start()
        whole = _WHOLE[LENGTHS[text[start : start + 2].upper()]].match(text, start)
        if whole and passes_mod_97(whole[0].replace(" ", "").replace("-", "")):
            hits.append((start, whole.end(), Kind.IBAN))
    return hits
