"""Whether a run of digits can be a real card, account or identity number."""

import re
from datetime import date

_DOUBLED = str.maketrans("0123456789", "0246813579")
_ISSUED = re.compile(
    r"4\d{15}"  # Visa
    r"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720|220[0-4])\d{12}"  # Mastercard, Mir
    r"|3[47]\d{13}"  # American Express
    r"|(?:30[0-5]|3[689]\d)\d{11}"  # Diners Club
    r"|35(?:2[89]|[3-8]\d)\d{12}"  # JCB
    r"|(?:6011|64[4-9]\d|65\d\d)\d{12}"  # Discover
    r"|(?:62\d\d|9558)\d{12}(?:\d{3})?"  # UnionPay
)
_PROVINCE = re.compile(r"1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3]")
_RESIDENT_WEIGHTS = (7, 9, 10, 5, 8, 4, 2, 1, 6, 3, 7, 9, 10, 5, 8, 4, 2)


def passes_luhn(digits: str) -> bool:
    return sum(map(int, digits[-1::-2] + digits[-2::-2].translate(_DOUBLED))) % 10 == 0


def has_issuer(digits: str) -> bool:
    return bool(_ISSUED.fullmatch(digits))


def passes_mod_97(iban: str) -> bool:
    """Checks an IBAN's check digits, as ISO 13616 defines them."""
    return int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97 == 1


def has_province_and_birthday(resident_id: str) -> bool:
    """Checks the province and the date of birth in a Chinese id number.

    GB 11643. The older 15-digit form leaves out the century.
    """
    born = resident_id[6:14] if len(resident_id) == 18 else "19" + resident_id[6:12]
    try:
        return 1900 <= date.fromisoformat(born).year < 2100 and bool(_PROVINCE.match(resident_id))
    except ValueError:
        return False


def passes_resident_check(resident_id: str) -> bool:
    total = sum(int(digit) * weight for digit, weight in zip(resident_id, _RESIDENT_WEIGHTS, strict=False))
    return "10X98765432"[total % 11] == resident_id[17:].upper()
