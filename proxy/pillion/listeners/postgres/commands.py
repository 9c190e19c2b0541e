"""The statements that are no query, and that a client may send all the same. Each must fit its form exactly."""

import re
from enum import Enum, auto
from typing import NamedTuple

import sqlglot
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import TokenType

from pillion.sql.catalogue import OPEN_SETTINGS
from pillion.sql.terms import MAX_BYTES, Dialect


class Kind(Enum):
    QUERY = auto()  # and anything unknown, which the SQL guard then refuses
    EMPTY = auto()
    HARMLESS = auto()
    TIME_SETTING = auto()
    SEARCH_PATH = auto()
    DEALLOCATE = auto()
    CLOSE = auto()
    DECLARE = auto()
    FETCH = auto()


class Command(NamedTuple):
    kind: Kind
    text: str
    name: str = ""  # of a cursor or a prepared statement
    rows: str = ""  # how many to fetch


_NAME = r'(?P<name>[a-z_][\w$]{0,62}|"[\w .$-]{1,63}")'
_MODE = r"(?:isolation level (?:serializable|repeatable read|read (?:un)?committed)|read only|(?:not )?deferrable)"
_MODES = rf"(?:,? {_MODE}){{0,3}}"
_TO = r"(?: to |\s*=\s*)"
_VALUE = r"(?:[\w.-]{1,64}|'[\w .,:/+@()-]{0,64}')"
_SET = r"set (?:session |local )?"
_FORMS = (
    (Kind.EMPTY, ""),
    (Kind.SEARCH_PATH, rf"{_SET}search_path{_TO}(?P<quote>'?){_NAME}(?P=quote)"),
    (Kind.HARMLESS, rf"(?:begin(?: work| transaction)?|start transaction){_MODES}"),
    (Kind.HARMLESS, r"(?:commit|end|rollback|abort)(?: work| transaction)?"),
    (Kind.HARMLESS, rf"(?:savepoint|(?:release|rollback to)(?: savepoint)?) {_NAME}"),
    (Kind.CLOSE, rf"close {_NAME}"),
    (Kind.HARMLESS, rf"set (?:session characteristics as )?transaction{_MODES}"),
    (Kind.HARMLESS, rf"{_SET}(?:application_name|extra_float_digits|client_min_messages|intervalstyle){_TO}{_VALUE}"),
    (Kind.HARMLESS, rf"{_SET}(?:client_encoding{_TO}|names )(?:utf8|'utf-?8'|'unicode')"),
    (Kind.HARMLESS, rf"{_SET}(?:standard_conforming_strings|default_transaction_read_only){_TO}(?:on|'on')"),
    (Kind.HARMLESS, rf"{_SET}(?:datestyle{_TO}(?:iso|'iso')|(?:timezone{_TO}|time zone )(?:utc|'utc'))"),
    (Kind.HARMLESS, rf"show (?:{'|'.join(OPEN_SETTINGS)}|time zone|transaction isolation level)|reset all|unlisten \*"),
    # asyncpg sends these around its look-up of a type.
    (Kind.HARMLESS, r"select\s+current_setting\('jit'\) as cur,\s+set_config\('jit', 'off', false\) as new"),
    (Kind.HARMLESS, r"select\s+set_config\('jit', \$1, false\)"),
    (Kind.TIME_SETTING, rf"{_SET}(?:(?:datestyle|timezone){_TO}|time zone ){_VALUE}"),
    (Kind.DEALLOCATE, rf"deallocate (?:prepare )?{_NAME}"),
    (Kind.FETCH, rf"fetch (?:forward |next )?(?:(?P<rows>[1-9][0-9]{{0,8}}|all) )?(?:from |in )?{_NAME}"),
)
_COMPILED = [(kind, re.compile(form, re.IGNORECASE | re.ASCII)) for kind, form in _FORMS]
_DECLARE = re.compile(
    rf"\s*+declare\s+{_NAME}\s+(?:no\s+scroll\s+)?cursor\s+(?:without\s+hold\s+)?for\s", re.IGNORECASE | re.ASCII
)
_LEADING_COMMENTS = re.compile(r"\A(?:\s*+(?:--[^\r\n]*+|/\*[^*]*+\*/))++")
_LONGEST_COMMAND = 256


def command_in(text: str) -> Command:
    if declared := _DECLARE.match(text):
        return Command(Kind.DECLARE, text[declared.end() :], _name_in(declared))
    if len(text) <= _LONGEST_COMMAND and (text[:6].lower() != "select" or "'jit'" in text):
        plain = _LEADING_COMMENTS.sub("", text).strip(" \t\r\n;")
        for kind, form in _COMPILED:
            if found := form.fullmatch(plain):
                if kind is Kind.SEARCH_PATH:  # so that the name which is checked is the one that is set
                    plain = f"SET search_path = {Dialect.POSTGRES.quoted(_name_in(found))}"
                return Command(kind, plain, _name_in(found), found.groupdict().get("rows") or "1")
    return Command(Kind.QUERY, text)


def _name_in(found: re.Match[str]) -> str:
    name = found.groupdict().get("name")
    return name.strip('"') if name and name[0] == '"' else Dialect.POSTGRES.fold(name or "", quoted=False)


def may_be_several(text: str) -> bool:
    return ";" in text.rstrip(" \t\r\n;") and len(text) <= MAX_BYTES


def statements_in(text: str) -> list[str]:
    """Splits a simple query. Each part is judged and prepared by itself, so a wrong split lets nothing through."""
    try:
        tokens = sqlglot.tokenize(text, read="postgres")
    except SqlglotError:
        return [text]
    ends = [token.start for token in tokens if token.token_type is TokenType.SEMICOLON]
    parts = (text[start + 1 : end] for start, end in zip([-1, *ends], [*ends, len(text)], strict=True))
    return [part for part in parts if part.strip()] or [""]
