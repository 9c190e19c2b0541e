"""Compiles and evaluates CEL with Google's library, which is imported with the first rule that has a condition."""

import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from cel_expr_python import cel
from google.protobuf.timestamp_pb2 import Timestamp

from pillion.policy.cel_syntax import references_in
from pillion.policy.conditions import Functions, Undecidable
from pillion.policy.problems import suggestion

_Type = cel.Type
_TYPES = {
    "now": _Type.TIMESTAMP,
    "item": _Type.DYN,
    "request": _Type.Map(_Type.STRING, _Type.STRING),
    "conversation": _Type.Map(_Type.STRING, _Type.List(_Type.STRING)),
}
# The library finds no overload for `dyn` when it runs, so each type of argument needs its own.
_ANY_VALUE = (
    *(_Type.STRING, _Type.INT, _Type.UINT, _Type.DOUBLE, _Type.BOOL, _Type.NULL),
    *(_Type.List(_Type.DYN), _Type.Map(_Type.DYN, _Type.DYN)),
)
_SIGNATURES = {  # the types that a function's one argument may have, and that of its result
    "from_user": (_ANY_VALUE, _Type.BOOL),
    "trusted": (_ANY_VALUE, _Type.BOOL),
    "seen": ((_Type.STRING,), _Type.List(_Type.DYN)),
}
_BUILT_IN = (
    "bool bytes contains double duration endsWith has int matches size startsWith string timestamp type uint".split()
)
_ERROR = re.compile(r"ERROR: <input>:-?\d+:(-?\d+): (.*)")
# CEL compares integers with decimals when it runs, but this library's checker has no option to allow that.
_MIXED_NUMBERS = re.compile(r"'(?:_[<>=!]=?_|@in)' applied to '\((?:int|double), (?:list\()?(?:int|double)\)")


@cache
def _environment(variables: tuple[str, ...]) -> cel.Env:
    declarations = [
        cel.FunctionDecl(name, [cel.Overload(f"{name}_{n}", result, [kind]) for n, kind in enumerate(kinds)])
        for name, (kinds, result) in _SIGNATURES.items()
        if "conversation" in variables
    ]
    types = {name: _TYPES.get(name, _Type.Map(_Type.STRING, _Type.DYN)) for name in variables}
    return cel.NewEnv(variables=types, functions=declarations)


class Program:
    """One expression, checked for syntax, names and types. Raises `ValueError` with the fault and its fix."""

    def __init__(self, text: str, variables: tuple[str, ...], *, is_a_test: bool) -> None:
        environment = _environment(variables)
        try:
            kind = environment.compile(text).return_type()
        except RuntimeError as error:
            if fault := _fault_in(str(error), variables):
                raise ValueError(fault) from None
            kind = _Type.DYN
        if is_a_test and kind not in (_Type.BOOL, _Type.DYN):
            raise ValueError("gives neither true nor false; compare it with something")
        self._compiled = environment.compile(text, disable_check=True)
        self.references = references_in(self._compiled.serialize())

    def evaluate(self, variables: Mapping[str, Any], functions: Functions) -> Any:
        bound = [
            cel.Function(name, [kind], False, partial(_with_times, each) if name == "seen" else each, result)
            for name, each in functions.items()
            for kinds, result in [_SIGNATURES[name]]
            for kind in kinds
        ]
        value = self._compiled.eval(data=variables, functions=bound)
        if value.type() == _Type.ERROR:  # whose value is a string, and so would count as true
            is_missing = str(value.value()).startswith("NOT_FOUND")
            raise Undecidable(
                "something that it reads is missing" if is_missing else "a value has the wrong type, or is out of range"
            )
        return value.plain_value()


def _with_times(seen: Callable[[str], list[dict[str, Any]]], capability: str) -> list[dict[str, Any]]:
    """Gives each call's time as a protobuf message, the only timestamp that the library takes inside a list."""
    calls = seen(capability)
    for call in filter(None, calls):
        call["time"] = Timestamp(seconds=int(call["time"]), nanos=int(call["time"] % 1 * 1e9))
    return calls


def _fault_in(report: str, variables: tuple[str, ...]) -> str | None:
    functions = [*_BUILT_IN, *(_SIGNATURES if "conversation" in variables else ())]
    for column, message in _ERROR.findall(report) or [("1", "")]:
        if unknown := re.match(r"undeclared reference to '(\w+)", message):
            if re.search(rf"\b{unknown[1]}\s*\(", report):
                return f'calls "{unknown[1]}", which does not exist{suggestion(unknown[1], functions)}'
            return f'reads "{unknown[1]}", which does not exist{suggestion(unknown[1], variables)}'
        if not (mismatch := re.match(r"found no matching overload for '(.*)' applied to '(.*)'", message)):
            return f"is not valid CEL near column {column}; write it like args.amount <= 500"
        if not _MIXED_NUMBERS.search(message):
            return f"has the wrong types near column {column}: {mismatch[1].strip('_@')} does not take {mismatch[2]}"
    return None
