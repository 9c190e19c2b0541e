"""A statement that a rule's author wrote, with `:name` where a value is to be bound."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from pillion.sql.splicing import Splice, spliced
from pillion.sql.terms import Dialect, SqlRefused

_NAME = re.compile(r"(?:agent\.|user\.(?:claims\.)?)?[^\W\d]\w*")
_WHOLE = (TokenType.COMMAND, TokenType.REPLACE, TokenType.EXECUTE)

logging.getLogger("sqlglot").disabled = True


_COMPARISONS = (TokenType.NEQ, TokenType.LT, TokenType.LTE, TokenType.GT, TokenType.GTE, TokenType.LIKE)
_OPENS_A_LIST = re.compile(r"\b(NOT\s+)?IN\s*\(\s*\Z", re.IGNORECASE)
_NOTHING = {Dialect.MYSQL: "SELECT NULL FROM DUAL WHERE FALSE", Dialect.SQLITE: ""}


@dataclass(frozen=True)
class Statement:
    written: str
    dialect: Dialect
    holes: tuple[Splice, ...]  # each with its name; `agent.region` is an attribute
    listed: frozenset[int]  # where the holes start that are items of an IN list
    compared: frozenset[int]  # and those that can only take a single value
    is_read: bool

    @classmethod
    def parse(cls, written: str, dialect: Dialect) -> Self:
        """Raises `ValueError`."""
        try:
            tokens = sqlglot.tokenize(written, read=dialect.value)
        except SqlglotError:
            raise ValueError("has a quote or a comment that is not closed") from None
        while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
            tokens.pop()
        if not tokens or any(token.token_type is TokenType.SEMICOLON for token in tokens):
            raise ValueError("must be one statement")
        holes = list(_holes(tokens, written, dialect))
        as_nulls = spliced(written, [hole._replace(text=" NULL ") for hole in holes])
        compared = frozenset(token.start for before, token in pairwise(tokens) if before.token_type in _COMPARISONS)
        return cls(
            written, dialect, tuple(holes), frozenset(_listed(tokens)), compared, _is_one_select(as_nulls, dialect)
        )

    @property
    def names(self) -> list[str]:
        return [hole.text for hole in self.holes]

    def bound(self, value_of: Callable[[str], Any]) -> tuple[str, list[Any]]:
        """Gives the text with the dialect's placeholders, and their values.

        A list in `IN (…)` gets one for each item.
        """
        splices: list[Splice] = []
        values: list[Any] = []
        for hole in self.holes:
            value = value_of(hole.text)
            items = value if hole.start in self.listed and isinstance(value, list) else [value]
            is_single = hole.start in self.listed or hole.start in self.compared
            if is_single and any(isinstance(item, dict | list) for item in items):
                raise SqlRefused(
                    f'"{hole.text}" is compared with a single value, so it cannot be or hold a list or an object.'
                )
            marks = [f"${len(values) + n}" if self.dialect is Dialect.POSTGRES else "?" for n, _ in enumerate(items, 1)]
            splices.append(hole._replace(text=", ".join(marks)) if items else self._empty_list(hole))
            values += items
        return spliced(self.written, splices), values

    def _empty_list(self, hole: Splice) -> Splice:
        opening = _OPENS_A_LIST.search(self.written, 0, hole.start)
        if not opening or not self.written[hole.end :].lstrip().startswith(")"):
            raise SqlRefused(f'"{hole.text}" cannot be an empty list here.')
        if self.dialect is Dialect.POSTGRES:
            return Splice(opening.start(), hole.end, "<> ALL('{}'" if opening[1] else "= ANY('{}'")
        return hole._replace(text=_NOTHING[self.dialect])


def _listed(tokens: list[Token]) -> Iterator[int]:
    opened: list[bool] = []  # for each open bracket, whether it holds the values of an IN
    for before, token in pairwise(tokens):
        if token.token_type is TokenType.L_PAREN:
            opened.append(before.token_type is TokenType.IN)
        elif token.token_type is TokenType.R_PAREN and opened:
            opened.pop()
        elif opened and token.token_type is TokenType.SELECT:
            opened[-1] = False
        elif opened and opened[-1] and before.token_type in (TokenType.L_PAREN, TokenType.COMMA):
            yield token.start


def _holes(tokens: list[Token], text: str, dialect: Dialect) -> Iterator[Splice]:
    for index, token in enumerate(tokens):
        if token.token_type is TokenType.STRING and index == 1 and tokens[0].token_type in _WHOLE:
            start = text.rindex(token.text)  # sqlglot takes all that follows CALL or REPLACE for one string
            inner = _holes(sqlglot.tokenize(token.text, read=dialect.value), token.text, dialect)
            yield from (Splice(hole.start + start, hole.end + start, hole.text) for hole in inner)
        is_a_slice = text[token.start - 1].isalnum()  # as in a[1:n]
        if token.token_type is TokenType.COLON and not is_a_slice and (name := _NAME.match(text, token.end + 1)):
            yield Splice(token.start, name.end(), name[0])


def _is_one_select(text: str, dialect: Dialect) -> bool:
    try:
        tree = sqlglot.parse_one(text, read=dialect.value)
    except SqlglotError:
        return False
    return isinstance(tree, exp.Query) and not tree.find(
        exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Into, exp.Lock
    )
