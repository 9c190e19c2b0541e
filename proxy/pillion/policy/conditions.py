"""Expressions in CEL over a call and its context, and what each of them reads."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Annotated, Any, ClassVar

from pillion.policy.problems import suggestion
from pillion.policy.schema import from_text

Functions = Mapping[str, Callable[[Any], Any]]

_OF_A_CALL = ("args", "agent", "user", "facts", "now", "request", "conversation")
_MEMBERS = {"user": ("id", "claims"), "request": ("method", "url"), "conversation": ("labels",)}
_NO_FUNCTIONS: Functions = MappingProxyType({})


class Undecidable(Exception):
    """An expression could not be evaluated. The message never quotes a value."""


def for_cel(value: Any) -> Any:
    """Converts JSON to values that CEL can hold. One that it could not would fail every condition on the call."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {for_cel(key): for_cel(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(for_cel, value))
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return float(str(value))
    return float(value) if isinstance(value, float) else value


class Expression:
    is_a_test: ClassVar[bool] = False

    def __init__(self, text: str, variables: tuple[str, ...] = _OF_A_CALL) -> None:
        from pillion.policy.cel import Program  # it takes 15 MB, so it loads with the first rule that needs it

        self.text = text.strip()
        self._program = Program(text, variables, is_a_test=self.is_a_test)
        self.references = references = self._program.references
        self.variables = {path[0] for path in references.paths}.intersection(variables)
        self.functions = {name for name, _ in references.calls} & {"from_user", "trusted", "seen"}
        self.argument_paths = {path[1:] for path in references.paths if path[0] == "args" and path[1:]}
        self.reads_every_argument = ("args",) in references.paths
        self.reads_conversation = bool(self.functions or "conversation" in self.variables)
        self.reads_context = self.reads_conversation or not self.variables.isdisjoint(("facts", "now"))
        self.seen = {str(first) for name, first in references.calls if name == "seen"}
        if ("seen", None) in references.calls:
            raise ValueError('must give seen the name of a capability in quotes, like seen("get_order")')
        for variable, known in _MEMBERS.items():
            for name in self.members_of(variable).difference(known):
                raise ValueError(f'reads "{variable}.{name}", which does not exist{suggestion(name, known)}')

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __str__(self) -> str:
        return " ".join(self.text.split())

    def members_of(self, variable: str) -> set[str]:
        """Lists the keys that it takes directly from a variable."""
        return {path[1] for path in self.references.paths if path[0] == variable and path[1:]}

    def value(self, variables: Mapping[str, Any], functions: Functions = _NO_FUNCTIONS) -> Any:
        """Evaluates it on values that `for_cel` has converted."""
        return self._program.evaluate(variables, functions)


class Condition(Expression):
    is_a_test = True

    def holds(self, variables: Mapping[str, Any], functions: Functions = _NO_FUNCTIONS) -> bool:
        if not isinstance(result := self.value(variables, functions), bool):
            raise Undecidable("it gives neither true nor false")
        return result


When = Annotated[Condition, from_text(Condition)]
