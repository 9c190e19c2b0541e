"""What the words beside a number say that it is. A field's name counts as such a word."""

import re

REACH = 48  # characters before a value that can hold its label

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+|[\u4e00-\u9fff]+")
_FILLERS = frozenset(
    "a an the my our your his her their its s me us him them you i is was are be it that this at on to via by "
    "or and back now new direct directly please anytime no nr num number numbers value main primary work home".split()
)
_CHINESE_FILLERS = "是为的我他她你您请给到至码:"

_PHONE_WORDS = frozenset(
    "phone phones telephone tel telefon telefono mobile mobiles mob cell cellphone fax msisdn hotline landline "
    "whatsapp sms desk ph call calling called ring dial dialed dialled text texted reach reached contact "
    "answering voicemail phonenumber".split()
)
_PHONE_CHINESE = re.compile(r"(?:电话|手机|座机|固话|传真|热线|致电|来电|回电|拨打|拨|打|联系|联系方式|電話|手機)号?\Z")
_PHONE_PHRASE = re.compile(r"\b(?:messages? (?:to|on my registered)|(?:my|his|her) number(?: is)?)\W*\Z", re.IGNORECASE)
_PHONE_AFTER = re.compile(r"[ (-]{1,2}(?:office|fax|mobile|cell|home|work)\b(?! ?[a-z:=])", re.IGNORECASE)

_OTHER_WORDS = frozenset(
    "order orders invoice tracking transaction txn trace serial sn sku part lot batch imei isbn ean barcode "
    "timestamp ts epoch created updated size bytes count total amount balance price revenue version build".split()
)
_ID_WORDS = frozenset({"id", "ids", "uid", "ref", "reference", "seq", "offset", "time", "ticket", "job", "run"})
_OTHER_CHINESE = re.compile(
    r"(?:订单|单|流水|编|序列|批次|货|工单)号\Z|(?:订单|编码|主键|金额|余额|总额|营业额|销售额|交易额|时间戳|条码|资产|总计)\Z"
)
_UNIT = re.compile(r" ?(?:元|(?:dollars|euros|yuan|usd|eur|rmb|cny|bytes)\b(?! ?[:=]))", re.IGNORECASE)
_SENTENCE_END = re.compile(
    r"[.!?;。,\r\n](?:"  # which lets the search skip ahead
    r"(?<=\.)(?i:(?<!\bno.)(?<!\bnr.)(?<!\bnum.)(?<!\bref.))\s|(?<=[!?;])\s|(?<=。)|(?<=[\u4e00-\u9fff][,;!?])"
    r"|(?<=\w\n)|(?<=\w\r)\n)"
)

_CARD = re.compile(r"(?:card|\bcc\b|\bpan\b|visa|amex|maestro|卡)[^0-9{}]{0,24}\Z", re.IGNORECASE)
_SSN = re.compile(r"(?:ssn|\bss ?#|social|\b[i]?tin\b|tax.?id|社会?安|社保)[^0-9{},]{0,24}\Z", re.IGNORECASE)
_RESIDENT = re.compile(r"(?:身份|证件|id.?card|id.?n(?:o|um)|resident|national.?id)[^0-9{},]{0,16}\Z", re.IGNORECASE)


_PHONE_STEMS = "|".join(sorted(_PHONE_WORDS, key=len, reverse=True))
_ANY_CUE = re.compile(
    rf"{_PHONE_STEMS}|message|registered|number is"
    r"|card|cc|pan|visa|amex|maestro|ss|social|tin|tax|id.?n|resident|national"
)


def has_cue(text: str, start: int, end: int) -> bool:
    """Reports quickly whether a label could stand before a value.

    A quick look that passes whatever `says_phone`, `says_card`, `says_ssn` or `says_resident_id` would.
    """
    before = text[max(start - REACH, 0) : start]
    return not before.isascii() or bool(_ANY_CUE.search(before.lower()) or _PHONE_AFTER.match(text, end))


def _label(text: str, start: int, floor: int = 0) -> list[str]:
    """Returns the words before `start`, nearest first, from the first that says something."""
    words = [word.lower() for word in reversed(_WORD.findall(text, max(start - REACH, floor), start))]
    for index, word in enumerate(words):
        if word not in _FILLERS and (word := word.rstrip(_CHINESE_FILLERS) if word[-2:] != "编码" else word):
            return [word, *words[index + 1 :]]
    return [""]


def says_phone(text: str, start: int, end: int) -> bool:
    word, *earlier = _label(text, start)
    if word in ("1", "2", "3") and earlier:  # phone2
        word = earlier[0]
    return bool(
        word in _PHONE_WORDS
        or _PHONE_CHINESE.search(word)
        or _PHONE_AFTER.match(text, end)
        or (word in ("message", "messages", "registered") and _near(_PHONE_PHRASE, text, start))
        or (text.endswith("number is ", 0, start) and _near(_PHONE_PHRASE, text, start))
    )


def says_something_else(text: str, start: int, *, any_id: bool) -> bool:
    """Whether the label names a number that is not personal. A bare "id" or "ref" counts only with `any_id`."""
    ends = [end.end() for end in _SENTENCE_END.finditer(text, max(start - REACH, 0), start)]
    word, *earlier = _label(text, start, max(ends, default=0))
    if word in _ID_WORDS:
        return any_id or bool(earlier and earlier[0] in _OTHER_WORDS | {"message", "event", "request"})
    in_path = text[start - 1 : start] == "/"  # /orders/13800138000 may well list one customer's orders
    return not in_path and (word in _OTHER_WORDS or bool(_OTHER_CHINESE.search(word)))


def says_amount(text: str, end: int) -> bool:
    return bool(_UNIT.match(text, end))


def says_card(text: str, start: int) -> bool:
    return _near(_CARD, text, start)


def says_ssn(text: str, start: int) -> bool:
    return _near(_SSN, text, start)


def says_resident_id(text: str, start: int) -> bool:
    return _near(_RESIDENT, text, start)


def _near(cue: re.Pattern[str], text: str, start: int) -> bool:
    return bool(cue.search(text, max(start - REACH, 0), start))
