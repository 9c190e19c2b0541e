"""Mistakes in a user's files, each with its place and its fix."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple


class Place(NamedTuple):
    file: str = ""
    line: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Problem(NamedTuple):
    place: Place
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class InvalidFiles(Exception):
    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns a "did you mean" ending for a message about an unknown name."""
    known = sorted(known)
    if close := difflib.get_close_matches(word.lower(), known, n=1):
        return f'; did you mean "{close[0]}"?'
    return f"; use one of: {', '.join(known[:24])}" if known else "; none is defined"
