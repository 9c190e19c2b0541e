"""Keys, tokens and passwords: by a provider's own prefix, or by the name that a value is given.

Each shape has an example, which the tests run. A shape's clue is searched for with RE2, and its reader then says
where the secret is.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import re2

from pillion.masking.detectors.secret_values import PLACEHOLDER, Value, is_a_key, is_a_password, looks_random, value_at
from pillion.masking.spans import Hit, Kind

Reader = Callable[[str, int, int], tuple[int, int] | None]  # takes the text, and where its clue starts and ends

PREFIXES = {
    "OpenAI, Anthropic and their imitators": r"sk-[\w-]{20,}",
    "Stripe": r"[sr]k_(?:live|test)_\w{16,}|whsec_[\w+/=]{24,}",
    "GitHub, GitLab": r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|gl(?:pat|rt|dt|ptt)-[\w-]{20,}",
    "AWS, Alibaba, Tencent": r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b|LTAI[A-Za-z0-9]{12,30}|AKID[A-Za-z0-9]{32}",
    "Google": r"AIza[\w-]{35}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}",
    "Slack": r"xox[abeprs]-[A-Za-z0-9-]{10,}|xapp-[0-9]-[A-Za-z0-9-]{10,}|hooks\.slack\.com/services/[A-Za-z0-9/]{20,}",
    "Hugging Face, npm, Groq and others": r"(?:hf|npm|gsk|r8|shpat|shpss|dop_v1|lin_api|ntn)_[A-Za-z0-9]{30,}",
    "xAI, Perplexity": r"(?:xai|pplx)-[A-Za-z0-9]{40,}",
    "PyPI, Vault, Databricks, Docker": r"pypi-[\w-]{50,}|hv[sb]\.[\w-]{24,}|dapi[0-9a-f]{32}|dckr_pat_[\w-]{20,}",
    "SendGrid": r"SG\.[\w-]{20,}\.[\w-]{20,}",
    "Telegram": r"[0-9]{8,10}:AA[\w-]{33}",
    "a JSON Web Token": r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
}
_PASSWORD = r"(?:pass(?:word|wd|phrase|code)|pwd|[_-]pass)"
_KEY = r"(?:secret|(?:api|access|secret|private|account|app|signing|encryption)[ _-]?key|token)"
_QUOTE = r"""["'\x01]"""
_GIVEN = rf"(?:{_QUOTE}|\*\*)?(?: ?(?:[:=>]|is |was )|,?\s{{0,32}}[\"'\x01 ]value{_QUOTE}? ?[:=])(?:\*\*? )?"
_OPTION = rf"(?: |{_QUOTE}, ?|{_QUOTE}?\r?\n *- )"  # what follows a command's option, on a line or in a list

_NOT_A_CREDENTIAL = re.compile(
    r"(?i:next|page|pagination|continuation|client|sync|change|request|idempotency|skip|delta)[_-]?\Z"
)
_CHINESE_NAME = re.compile(r"(?:密码|口令|密钥|秘钥|令牌)(?:是|为|改成|改为)?[ :=*]{0,5}")
_KEY_BLOCK = re.compile(
    r"-----BEGIN[A-Z0-9 ]* PRIVATE KEY[A-Z ]*-----"
    r"(?=[A-Za-z0-9+/=\s:,.-]{8})(?:[A-Za-z0-9+/=\s:,.]|-(?!-)){0,16384}+(?:-----END[A-Z0-9 ]*-----)?"
)
_IN_COMMAND = re.compile(
    r"""\bcurl\b(?:.|(?<=\\)\n){0,256}?\s(?:-u ?|--user[ =])["'\x01]?[\w.@-]{1,64}:(?!\s)"""
    r"|\b(?:mysql|mariadb)[a-z-]{0,8}(?= -)[^\n|;&]{0,256}? -p(?!\s)"
)
_TO_THE_END_OF_THE_LINE = re.compile(
    r"""(?=\S{0,64}?[0-9])(?!\$[A-Z0-9_]+\b)\$?[A-Za-z0-9][^\s"'\x01&;,]{5,128}+(?![^\r\n"])"""
)
_EXAMPLE_PASSWORDS = ("password", "pass", "passwd", "pwd", "pw", "PASSWORD", "PASS")


def _value(accepts: Callable[[Value], bool]) -> Reader:
    def read(text: str, _: int, end: int) -> tuple[int, int] | None:
        value = value_at(text, end)
        return (value.start, value.end) if value and accepts(value) else None

    return read


_any_value = _value(lambda value: not value.written.startswith("-"))
_quoted_password = _value(lambda value: value.is_quoted and is_a_password(value))
_assigned_password = _value(lambda value: is_a_password(value) or (value.written.isalpha() and len(value.written) > 3))


def _key(text: str, start: int, end: int) -> tuple[int, int] | None:
    is_token = text[start : start + 5].lower() == "token"
    in_arn = text[start - 1 : start] == ":" == text[end - 1]
    if in_arn or (is_token and _NOT_A_CREDENTIAL.search(text, max(start - 16, 0), start)):
        return None
    return _value(lambda value: is_a_key(value, 16 if is_token else 8))(text, start, end)


def _prefixed(text: str, start: int, end: int) -> tuple[int, int] | None:
    words = text.startswith("sk-", start) and not looks_random(text[start + 3 : min(end, start + 256)])
    return None if words else (start, end)


def _url_password(text: str, start: int, end: int) -> tuple[int, int] | None:
    start = text.index(":", start + 1) + 1
    is_an_example = (
        PLACEHOLDER.fullmatch(text, start, end - 1) or text[start : end - 1].strip("[]") in _EXAMPLE_PASSWORDS
    )
    return None if is_an_example else (start, end - 1)


def _key_block(text: str, start: int, _: int) -> tuple[int, int] | None:
    block = _KEY_BLOCK.match(text, start)
    return block.span() if block else None


def _in_the_environment(text: str, start: int, end: int) -> tuple[int, int] | None:
    """Reads a whole line's value, in which brackets and a dollar sign are no code."""
    found = _TO_THE_END_OF_THE_LINE.match(text, end)
    return found.span() if found else _value(is_a_password)(text, start, end)


def _in_sql(text: str, start: int, end: int) -> tuple[int, int] | None:
    return _quoted_password(text, start, end - 1)


class Shape(NamedTuple):
    example: str  # the secret stands between « and »
    clue: str
    read: Reader


SHAPES = (
    Shape("use «ghp_0123456789abcdefghijklmnopqrstuvwxyz»", rf"\b(?:{'|'.join(PREFIXES.values())})", _prefixed),
    Shape(
        "«-----BEGIN EC PRIVATE KEY-----\nMHcCAQEE\n-----END EC PRIVATE KEY-----»",
        r"-----BEGIN[A-Z0-9 ]{0,24} PRIVATE KEY",
        _key_block,
    ),
    Shape("postgres://ada:«hunter2»@db/shop", r"""://[^\s:/"'<>]*:[^\s/"'<>,\\]+@""", _url_password),
    Shape(
        "Authorization: Basic «YWRhOmh1bnRlcjI=»",
        rf"(?i:\bbearer |authorization{_QUOTE}?[:=] ?{_QUOTE}?(?:basic|token) )",
        _value(lambda value: is_a_key(value, 12)),
    ),
    Shape(
        "machine a.example login ada password «letmein»",
        r"\bmachine\s+\S+\s+(?:(?:login|account)\s+\S+\s+)+password[ \t]",
        _any_value,
    ),
    Shape(
        "machine a.example\n  password «letmein»",
        r"\bmachine[ \t]+\S+\.\S+\s+password[ \t]|\bdefault\s+login\s+\S+\s+password[ \t]",
        _any_value,
    ),
    Shape("ENV DB_PASSWORD «letmein»", r"\b(?:ENV|setenv) \w*(?:PASSWORD|PASSWD|_PASS|_PWD) ", _assigned_password),
    Shape("ENV API_TOKEN «a1B2c3D4e5»", r"\b(?:ENV|setenv) \w*(?:SECRET|TOKEN|_KEY) ", _value(is_a_key)),
    Shape(
        '["mysql", "--password", "«letmein»"]',
        rf"(?i:--(?:[a-z]+-)?pass(?:word|wd|phrase)?{_OPTION})",
        _value(is_a_password),
    ),
    Shape("login --api-key «a1B2c3D4e5»", rf"(?i:--(?:[a-z]+-)?(?:token|api-key|secret){_OPTION})", _value(is_a_key)),
    Shape(
        "CREATE ROLE ada PASSWORD '«letmein»'",
        r"(?:\bPASSWORD|(?i:\b(?:with|login|encrypted) password|\bidentified (?:with \w+ )?by)) '",
        _in_sql,
    ),
    Shape("sshpass -p «letmein» ssh db", r"\bsshpass -p ", _any_value),
    Shape("requirepass «hunter22»", r"\b(?:requirepass|masterauth) ", _value(is_a_password)),
    Shape("DB_PASSWORD=«$ecret(22)x»", r"(?:PASSWORD|PASSWD|_PASS|_PWD)=", _in_the_environment),
    Shape("define('DB_PASSWORD', '«hunter22»')", rf"\bdefine\( ?{_QUOTE}\w*PASS(?:WORD)?{_QUOTE},", _quoted_password),
    Shape('env["DB_PASSWORD"] = "«hunter22»"', rf"(?i:{_PASSWORD}{_QUOTE}\] ?=)", _quoted_password),
    Shape('password: str = "«hunter22»"', rf"(?i:{_PASSWORD}: ?(?:str|string) ?=)", _quoted_password),
    Shape('source.setPassword("«hunter22»")', r"(?i:\b(?:set|with)_?password\()", _quoted_password),
    Shape("**Password:** «hunter22»", rf"(?i:{_PASSWORD}{_GIVEN})", _value(is_a_password)),
    Shape('{"client_secret": "«a1B2c3D4e5»"}', rf"(?i:{_KEY}{_GIVEN})", _key),
)
_ANY_CLUE = re2.compile("|".join(f"({shape.clue})" for shape in SHAPES).encode())
_chinese_value = _value(lambda value: len(value.written) >= 6 and not value.written.isalpha())
_after_an_option = _value(lambda _: True)


def find_secrets(text: str) -> list[Hit]:
    found = []
    covered = 0
    for clue in _ANY_CLUE.finditer(text.encode("ascii", "replace")):  # one byte a character, so offsets agree
        if clue.end() > covered and (span := SHAPES[clue.lastindex - 1].read(text, *clue.span())):
            found.append(span)
            covered = span[1]
    for name in () if text.isascii() else _CHINESE_NAME.finditer(text):
        found += filter(None, [_chinese_value(text, *name.span())])
    for option in _IN_COMMAND.finditer(text) if "curl" in text or "mysql" in text or "mariadb" in text else ():
        found += filter(None, [_after_an_option(text, *option.span())])
    return [(start, end, Kind.SECRET) for start, end in found]
