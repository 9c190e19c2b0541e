"""Holds sqlglot's tokens against each database's own lexical rules.

The original text is what gets sent, so the database must find strings and comments exactly where sqlglot did.
"""

import re
from dataclasses import dataclass

from sqlglot.tokenizer_core import Token, TokenType

from pillion.sql.terms import MAX_NESTING, Dialect, SqlRefused


@dataclass(frozen=True)
class _Lexicon:
    gap: re.Pattern[str]
    quoted: re.Pattern[str]
    never_in_code: re.Pattern[str]

    @classmethod
    def of(cls, *, comments: str, quoted: str, never_in_code: str) -> "_Lexicon":
        block = r"/\*(?![!+]|[Mm]!)(?:(?!/\*|\*/).)*+\*/"  # not one that runs, hints or nests
        patterns = (rf"(?:[ \t\r\n\f]|{comments}|{block})*+", quoted, rf"/\*|[\\{{}}]|{never_in_code}")
        return cls(*(re.compile(pattern, re.DOTALL) for pattern in patterns))


_LEXICONS = {
    Dialect.POSTGRES: _Lexicon.of(
        comments=r"--[^\r\n]*",
        quoted=r"""[NnBbXx]?'(?:[^']|'')*+'|[Ee]'(?:[^'\\]|\\.|'')*+'|"(?:[^"]|"")++"|(\$(?:[^\W\d]\w*)?\$).*?\1""",
        never_in_code=r"--|(?<![\w$])\$(?![0-9])",
    ),
    Dialect.MYSQL: _Lexicon.of(
        comments=r"(?:#|--(?![!-\U0010ffff]))[^\n]*",
        quoted=r"""[NnBbXx]?'(?:[^'\\]|\\.|'')*+'|"(?:[^"\\]|\\.|"")*+"|`(?:[^`]|``)++`""",
        never_in_code=r"#|--(?![!-\U0010ffff])|@",
    ),
    Dialect.SQLITE: _Lexicon.of(
        comments=r"--[^\n]*",
        quoted=r"""[Xx]?'(?:[^']|'')*+'|"(?:[^"]|"")*+"|`(?:[^`]|``)++`|\[[^\]]*+\]""",
        never_in_code=r"--|#|[:@$][\w:]*\(",
    ),
}
_QUOTE = re.compile(r"""['"`]|^\$\w*\$|^\[.""", re.DOTALL)
_NUMBER = re.compile(r"(?:0[xX][0-9a-fA-F]+|0b[01]+|[0-9]++\.?+[0-9]*+(?:[eE][-+]?[0-9]++)?+)(?![\w$])")
_WORD_CHARACTER = re.compile(r"[\w$\x80-\U0010ffff]")
_NESTING = {TokenType.L_PAREN: 1, TokenType.L_BRACKET: 1, TokenType.R_PAREN: -1, TokenType.R_BRACKET: -1}


def check_tokens(sql: str, tokens: list[Token], dialect: Dialect) -> None:
    lexicon = _LEXICONS[dialect]
    position = depth = 0
    for token in tokens:
        _check_gap(sql, position, token.start, lexicon)
        position = token.end + 1
        if _QUOTE.search(sql[token.start : position]):
            _check_quoted(sql, token.start, position, lexicon)
        else:
            _check_code(sql, token.start, position, lexicon)
        depth += _NESTING.get(token.token_type, 0)
        if depth > MAX_NESTING:
            raise SqlRefused(f"Brackets are nested more than {MAX_NESTING} deep. Simplify the query.")
    _check_gap(sql, position, len(sql), lexicon)


def _check_gap(sql: str, start: int, end: int, lexicon: _Lexicon) -> None:
    gap = lexicon.gap.match(sql, start)
    if not gap or gap.end() != end:
        raise SqlRefused(
            f"The comment or space at character {start + 1} could run as code. "
            "Leave out hints, executable and nested comments, and use plain spaces."
        )


def _check_quoted(sql: str, start: int, end: int, lexicon: _Lexicon) -> None:
    quoted = lexicon.quoted.match(sql, start)
    prefix_is_glued = start and sql[start] not in "'\"`[" and _WORD_CHARACTER.match(sql, start - 1)
    after = lexicon.gap.match(sql, end)
    escapes_go_on = sql[start] in "Ee" and after and sql.startswith("'", after.end())  # Postgres joins the two
    if not quoted or quoted.end() != end or prefix_is_glued or escapes_go_on:
        raise SqlRefused(f"The quoting at character {start + 1} could be read in two ways. Use plain quotes.")


def _check_code(sql: str, start: int, end: int, lexicon: _Lexicon) -> None:
    if any(lexicon.never_in_code.match(sql, position) for position in range(start, end)):
        raise SqlRefused(f"The symbol at character {start + 1} is not allowed: variables and escapes are not.")
    if sql[start] in "0123456789" and not _NUMBER.match(sql, start):  # MySQL reads 1e1from as 1e1 FROM
        raise SqlRefused(f"Put a space after the number at character {start + 1}, or quote the name.")
