"""Conditions in CEL, over a call's arguments and its agent's attributes."""

from collections.abc import Mapping
from typing import Annotated, Any

from pillion.policy.schema import from_text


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


class Condition:
    def __init__(self, text: str, variables: tuple[str, ...] = ("args", "agent")) -> None:
        from pillion.policy.cel import Program  # it takes 15 MB, so it loads with the first rule that needs it

        self.text = text.strip()
        self._program = Program(text, variables, is_a_test=True)
        self.references = references = self._program.references
        self.argument_paths = {path[1:] for path in references.paths if path[0] == "args" and path[1:]}
        self.attributes = {path[1] for path in references.paths if path[0] == "agent" and path[1:]}
        self.reads_every_argument = ("args",) in references.paths

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Condition) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __str__(self) -> str:
        return " ".join(self.text.split())

    def holds(self, variables: Mapping[str, Any]) -> bool:
        """Evaluates it on values that `for_cel` has converted."""
        if not isinstance(result := self._program.evaluate(variables), bool):
            raise Undecidable("it gives neither true nor false")
        return result


When = Annotated[Condition, from_text(Condition)]
