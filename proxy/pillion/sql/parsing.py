"""Parses one statement, within limits, into a tree that has lost nothing of the text."""

import logging
import time
from functools import cache
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.parser import Parser
from sqlglot.tokenizer_core import Token, TokenType

from pillion.sql.lexing import check_tokens
from pillion.sql.terms import MAX_BYTES, MAX_NODES, Dialect, SqlRefused

MAX_SECONDS = 0.5  # of processor time; a thread cannot be killed, so the parser checks the clock itself

_ONE_READ = "Only one plain SELECT is allowed"
_TOO_COMPLEX = "The statement is too complex to check. Simplify it."
_OPENERS = frozenset({TokenType.SELECT, TokenType.WITH, TokenType.L_PAREN})
_OWN_SYNTAX = frozenset("CAST CONVERT EXTRACT GROUP_CONCAT MATCH OVERLAY POSITION SUBSTR SUBSTRING TRIM".split())

logging.getLogger("sqlglot").disabled = True  # its warnings quote the statement


@cache
def _parser_class(dialect: Dialect) -> type[Parser]:
    stock: Any = sqlglot.Dialect.get_or_raise(dialect.value).parser_class
    own_syntax = _OWN_SYNTAX | ({"JSON_TABLE"} if dialect is Dialect.MYSQL else set())

    class LiteralParser(stock):  # type: ignore[misc]
        # sqlglot's builders rename functions, drop arguments and can take exponential time.
        # With none, every call stays as it was written.
        FUNCTIONS: Any = {}  # noqa: RUF012
        FUNCTION_PARSERS = {name: parse for name, parse in stock.FUNCTION_PARSERS.items() if name in own_syntax}  # noqa: RUF012
        # As in MariaDB. MySQL's function of that name is only for INSERT.
        VALUES_FOLLOWED_BY_PAREN = True
        FUNC_TOKENS = stock.FUNC_TOKENS - {TokenType.VALUES}
        # In these databases `a -> b` reads JSON, and is never a lambda.
        LAMBDAS = {token: parse for token, parse in stock.LAMBDAS.items() if token is not TokenType.ARROW}  # noqa: RUF012

        def _values_to_select(self, values: exp.Values) -> exp.Select:
            select: exp.Select = super()._values_to_select(values)
            select.meta["is_implied"] = True
            return select

        def _parse_json_column_def(self) -> Any:
            column = super()._parse_json_column_def()
            if self._match(TokenType.EXISTS):
                column.set("path", self._match_text_seq("PATH") and self._parse_string())
            while self._match_texts(("NULL", "ERROR")) or (self._match(TokenType.DEFAULT) and self._parse_string()):
                if not (self._match(TokenType.ON) and self._match_texts(("EMPTY", "ERROR"))):
                    self.raise_error("Expected ON EMPTY or ON ERROR")
            return column

        def __init__(self) -> None:
            super().__init__(dialect=dialect.value, max_nodes=MAX_NODES)
            self._deadline = time.thread_time() + MAX_SECONDS

        def _retreat(self, index: int) -> None:
            if index != self._index and time.thread_time() > self._deadline:
                raise SqlRefused(_TOO_COMPLEX)
            super()._retreat(index)

    return LiteralParser


def parse_read(sql: str, dialect: Dialect) -> tuple[exp.Query, list[Token]]:
    if len(sql.encode(errors="replace")) > MAX_BYTES:
        raise SqlRefused(f"The statement is longer than {MAX_BYTES:,} bytes.")
    if "\0" in sql:
        raise SqlRefused("The statement holds a NUL character.")
    try:
        tokens = sqlglot.tokenize(sql, read=dialect.value)
        statement = _only_statement(tokens)
        check_tokens(sql, tokens, dialect)
        [tree] = _parser_class(dialect)().parse(statement, sql)
    except ParseError as error:
        place = error.errors[0] if error.errors else {}
        raise SqlRefused(
            f"{_ONE_READ}, and this does not parse as one in {dialect} "
            f"(near line {place.get('line', 1)}, column {place.get('col', 1)})."
        ) from None
    except SqlglotError:
        raise SqlRefused("A quote or a comment is not closed.") from None
    except RecursionError:
        raise SqlRefused(_TOO_COMPLEX) from None
    if not isinstance(tree, exp.Query):
        raise SqlRefused(f"{_ONE_READ}; this statement would change something.")
    selects = sum(not select.meta.get("is_implied") for select in tree.find_all(exp.Select))
    if sum(token.token_type is TokenType.SELECT for token in statement) != selects:
        raise SqlRefused(f"{_ONE_READ}, with each subquery written out as SELECT.")
    return tree, statement


def _only_statement(tokens: list[Token]) -> list[Token]:
    end = len(tokens)
    while end and tokens[end - 1].token_type is TokenType.SEMICOLON:
        end -= 1
    if not end or tokens[0].token_type not in _OPENERS:
        raise SqlRefused(f"{_ONE_READ}. Start with SELECT or WITH.")
    if any(token.token_type is TokenType.SEMICOLON for token in tokens[:end]):
        raise SqlRefused(f"{_ONE_READ}. Send each statement in a call of its own.")
    return tokens[:end]
