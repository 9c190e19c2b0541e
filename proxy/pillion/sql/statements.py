"""A statement that a rule's author wrote, with `:name` where a value is to be bound."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from pillion.sql.splicing import Splice, spliced
from pillion.sql.terms import Dialect

_NAME = re.compile(r"(?:agent\.)?[^\W\d]\w*")
_WHOLE = (TokenType.COMMAND, TokenType.REPLACE, TokenType.EXECUTE)

logging.getLogger("sqlglot").disabled = True


@dataclass(frozen=True)
class Statement:
    text: str  # with the dialect's own placeholders
    names: tuple[str, ...]  # one for each placeholder; `agent.region` is an attribute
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
        marks = (f"${number}" if dialect is Dialect.POSTGRES else "?" for number, _ in enumerate(holes, 1))
        text = spliced(written, [hole._replace(text=mark) for hole, mark in zip(holes, marks, strict=True)])
        as_nulls = spliced(written, [hole._replace(text=" NULL ") for hole in holes])
        return cls(text, tuple(hole.text for hole in holes), _is_one_select(as_nulls, dialect))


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
