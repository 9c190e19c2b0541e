"""Compiles and evaluates CEL with Google's library, which is imported with the first rule that has a condition."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from cel_expr_python import cel

from pillion.policy.cel_syntax import references_in
from pillion.policy.conditions import Undecidable
from pillion.policy.problems import suggestion

_OBJECT = cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
_BUILT_IN = (
    "bool bytes contains double duration endsWith has int matches size startsWith string timestamp type uint".split()
)
_ERROR = re.compile(r"ERROR: <input>:-?\d+:(-?\d+): (.*)")
# CEL compares integers with decimals when it runs, but this library's checker has no option to allow that.
_MIXED_NUMBERS = re.compile(r"'(?:_[<>=!]=?_|@in)' applied to '\((?:int|double), (?:list\()?(?:int|double)\)")


@cache
def _environment(variables: tuple[str, ...]) -> cel.Env:
    return cel.NewEnv(variables=dict.fromkeys(variables, _OBJECT))


class Program:
    """One expression, checked for syntax, names and types. Raises `ValueError` with the fault and its fix."""

    def __init__(self, text: str, variables: tuple[str, ...], *, is_a_test: bool) -> None:
        environment = _environment(variables)
        try:
            kind = environment.compile(text).return_type()
        except RuntimeError as error:
            if fault := _fault_in(str(error), variables):
                raise ValueError(fault) from None
            kind = cel.Type.DYN
        if is_a_test and kind not in (cel.Type.BOOL, cel.Type.DYN):
            raise ValueError("gives neither true nor false; compare it with something")
        self._compiled = environment.compile(text, disable_check=True)
        self.references = references_in(self._compiled.serialize())

    def evaluate(self, variables: Mapping[str, Any]) -> Any:
        result = self._compiled.eval(data=variables)
        if result.type() == cel.Type.ERROR:  # whose value is a string, and so would count as true
            is_missing = str(result.value()).startswith("NOT_FOUND")
            raise Undecidable(
                "something that it reads is missing" if is_missing else "a value has the wrong type, or is out of range"
            )
        return result.plain_value()


def _fault_in(report: str, variables: tuple[str, ...]) -> str | None:
    for column, message in _ERROR.findall(report) or [("1", "")]:
        if unknown := re.match(r"undeclared reference to '(\w+)", message):
            if re.search(rf"\b{unknown[1]}\s*\(", report):
                return f'calls "{unknown[1]}", which does not exist{suggestion(unknown[1], _BUILT_IN)}'
            return f'reads "{unknown[1]}", which does not exist{suggestion(unknown[1], variables)}'
        if not (mismatch := re.match(r"found no matching overload for '(.*)' applied to '(.*)'", message)):
            return f"is not valid CEL near column {column}; write it like args.amount <= 500"
        if not _MIXED_NUMBERS.search(message):
            return f"has the wrong types near column {column}: {mismatch[1].strip('_@')} does not take {mismatch[2]}"
    return None
