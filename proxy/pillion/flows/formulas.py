"""CEL in a node's settings, and the lists that nodes go over."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from pillion.core.refusal import Code, Refusal
from pillion.flows.node import Step
from pillion.flows.templates import HOLE
from pillion.policy.conditions import Condition, Expression, Undecidable, for_cel
from pillion.policy.schema import from_text

MAX_ITEMS = 10_000
_VARIABLES = ("args", "agent", "user", "nodes", "item")

Formula = Annotated[Expression, from_text(lambda text: Expression(text, _VARIABLES)), Field(title="CEL")]
Test = Annotated[Condition, from_text(lambda text: Condition(text, _VARIABLES)), Field(title="CEL")]


def evaluator(formula: Expression, step: Step) -> Callable[..., Any]:
    """Returns a function that evaluates a formula, on an item if it is given one."""
    values = {name: _as_read(name, step.values.get(name), formula) for name in formula.variables}

    def evaluate(*item: Any) -> Any:
        variables = values | {"item": for_cel(item[0])} if item else values
        try:
            return formula.holds(variables) if isinstance(formula, Condition) else formula.value(variables)
        except Undecidable as why:
            what = "Its condition" if isinstance(formula, Condition) else f'"{formula}"'
            raise Refusal(Code.BAD_ARGUMENTS, f"{what} cannot be evaluated: {why}.") from None

    return evaluate


def _as_read(name: str, value: Any, formula: Expression) -> Any:
    """Leaves out the nodes that a formula does not read, since the library copies all that it is given, each time."""
    if name == "nodes" and ("nodes",) not in formula.references.paths:
        value = {node: value[node] for node in formula.members_of("nodes") if node in value}
    return for_cel(value)


def paths_in(*formulas: Expression | None, has_item: bool = False) -> Iterator[str]:
    """Lists what formulas read. With `has_item`, the node gives them their `item` itself."""
    roots = ("args", "agent", "nodes", *(() if has_item else ("item",)))
    return (".".join(path) for each in filter(None, formulas) for path in each.references.paths if path[0] in roots)


def items_in(value: Any) -> list[Any]:
    """Takes a list, a database's rows or a search's passages."""
    if isinstance(value, Mapping):
        value = next((value[key] for key in ("rows", "passages") if key in value), value)
    if not isinstance(value, list):
        raise Refusal(Code.BAD_ARGUMENTS, "What it goes over is not a list.")
    if len(value) > MAX_ITEMS:
        raise Refusal(Code.TOO_LARGE, f"It goes over {len(value):,} items, and a node takes {MAX_ITEMS:,}.")
    return value


def _a_list(written: Any) -> Any:
    if not (isinstance(written, list) or (isinstance(written, str) and HOLE.fullmatch(written))):
        raise ValueError('must go over a list, or one hole like "{{ args.ids }}"')
    return written


Items = Annotated[Any, AfterValidator(_a_list)]
