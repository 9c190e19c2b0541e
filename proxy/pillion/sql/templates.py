"""Takes the compared constants out of a statement, so that statements which differ only in those share one verdict.

No check depends on the value on the right of a comparison. Every other constant stays in the template.
"""

import re
import secrets
from typing import NamedTuple

_LONGEST = 4096
# Without these, every dialect finds its strings and quoted names exactly where `_PART` does.
_OTHER_QUOTING = re.compile(r"[\\$#`\[\0]|--|/\*")
_PART = re.compile(
    r"""(?P<comparison>(?<![-<>=@|&~!^?*%+/])(?:<>|[<>!]?=|[<>]) ?)(?P<value>[0-9]{1,18}|'[^']*+')(?=[ \r\n),;]|\Z)"""
    r"""|'[^']*+'?|"[^"]*+"?"""
)
_MARK = f"9{secrets.randbelow(10**12):012}"
_MARKED = re.compile(rf"'{_MARK}([0-9]{{4}})'|{_MARK}([0-9]{{4}})")


class Template(NamedTuple):
    text: str
    constants: list[str]

    def filled(self, edited: str) -> str:
        """Puts the constants back into the template's text, after that has been edited."""
        return _MARKED.sub(lambda mark: self.constants[int(mark[1] or mark[2])], edited) if self.constants else edited


def template_of(sql: str) -> Template:
    constants: list[str] = []

    def marked(part: re.Match[str]) -> str:
        if not (value := part["value"]):
            return part[0]
        constants.append(value)
        quote = "'" * value.startswith("'")
        return f"{part['comparison']}{quote}{_MARK}{len(constants) - 1:04}{quote}"

    is_simple = len(sql) <= _LONGEST and _MARK not in sql and not _OTHER_QUOTING.search(sql)
    return Template(_PART.sub(marked, sql) if is_simple else sql, constants)
