"""Places where a match is not to be masked, because the text only works if it stays as it is."""

import re

from pillion.masking.detectors.secrets import PREFIXES
from pillion.masking.spans import Hit, Kind

_GIVEN = r"""["'\x01]?\s?[:=]\s?["'\x01]?\Z"""
_OF_A_PRESIGNED_URL = re.compile(
    r"(?:X-(?:Amz|Goog|Oss)-(?:Credential|Signature|Security-Token)|(?:AWS|OSS)AccessKeyId|GoogleAccessId|q-ak"
    r"|security-token|\bsig|Signature)=\Z",
    re.IGNORECASE,
)
_CURSOR = re.compile(
    r"(?:(?:skip|delta|next|prev|previous|page|paging|pagination|continuation|continue|sync|resume|scroll|cursor"
    rf"|forward|backward|start|starting)[_-]?token|cursor|marker|scroll_?id|page_info){_GIVEN}",
    re.IGNORECASE,
)
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{0,48}")
_VENDORS_KEY = re.compile(
    "|".join(f"(?=[^_-]{{2,8}}[_-])(?:{each})" for each in PREFIXES.values() if "eyJ" not in each)
)
_NAME_REACH = 40


def is_a_cursor(text: str, start: int) -> bool:
    return bool(_CURSOR.search(text, max(start - _NAME_REACH, 0), start))


def is_exempt(text: str, hit: Hit) -> bool:
    """Reports whether a hit is a paging cursor, a part of a presigned URL, or a chance match inside base64."""
    start, end, kind = hit
    before = text[start - 1 : start]
    # Neither alphabet of base64 has both kinds of mark, and no cursor or signature starts like a vendor's key.
    if before not in "_-" and _VENDORS_KEY.match(text, start, end):
        return False
    if before == "=" and _OF_A_PRESIGNED_URL.search(text, max(start - _NAME_REACH, 0), start):
        return True
    if kind == Kind.SECRET and is_a_cursor(text, start):
        return True
    return (before.isalnum() or before in "+/_-") and _is_inside_base64(text, start, end)


def _is_inside_base64(text: str, start: int, end: int) -> bool:
    before, after = _BASE64.match(text[max(start - 48, 0) : start][::-1]), _BASE64.match(text, end)
    around = (before[0] if before else "") + (after[0] if after else "")
    upper, lower = sum(map(str.isupper, around)), sum(map(str.islower, around))
    is_a_path = sum(map(around.count, "/_-")) * 8 > len(around)
    return len(around) >= 40 and min(upper, lower) * 5 >= len(around) and not is_a_path
