"""The nodes that shape data. None of them calls anything."""

import asyncio
import csv
import io
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from operator import itemgetter
from types import NoneType
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool

from pillion.connectors.results import jsonable
from pillion.core.refusal import Code, Refusal
from pillion.flows.formulas import Formula, Items, Test, evaluator, items_in, paths_in
from pillion.flows.node import Node, Step
from pillion.flows.nodes.models import unfenced
from pillion.flows.templates import as_text, holes_in
from pillion.policy.conditions import Expression
from pillion.policy.flows import Flow
from pillion.policy.policy import Policy
from pillion.policy.schema import AnyCase, Count, Name
from pillion.wire import exact_json
from pillion.wire.errors import Unreadable


class Template(Node):
    """Gives a text, a list or a mapping, with its placeholders filled in."""

    value: Any

    async def run(self, step: Step) -> Any:
        return step.render(self.value)


class ExpressionNode(Node):
    """Computes a value with CEL."""

    value: Formula

    async def run(self, step: Step) -> Any:
        return evaluator(self.value, step)()

    def reads(self, settings: Mapping[str, Any]) -> Iterator[str]:
        return paths_in(self.value)


class ListNode(Node):
    """Works on a list in a thread, so that a long one holds up no other call."""

    over: Items

    @abstractmethod
    def changed(self, items: list[Any], step: Step) -> Any: ...

    async def run(self, step: Step) -> Any:
        return await asyncio.to_thread(self.changed, items_in(step.render(self.over)), step)

    def reads(self, settings: Mapping[str, Any]) -> Iterator[str]:
        values = (it for _, each in self for it in (each.values() if isinstance(each, dict) else [each]))
        yield from holes_in([settings[key] for key in ("over", "with") if key in settings])
        yield from paths_in(*(each for each in values if isinstance(each, Expression)), has_item=True)


class Filter(ListNode):
    """Keeps the items of a list for which a condition holds."""

    test: Annotated[Test, Field(alias="if")]

    def changed(self, items: list[Any], step: Step) -> list[Any]:
        return list(filter(evaluator(self.test, step), items))


class Sort(ListNode):
    """Sorts a list, and can keep its first few. Items whose key is null come last."""

    by: Formula
    descending: StrictBool = False
    limit: Count | None = None

    def changed(self, items: list[Any], step: Step) -> list[Any]:
        keyed = list(zip(map(evaluator(self.by, step), items), items, strict=True))
        try:
            known = sorted((each for each in keyed if each[0] is not None), key=itemgetter(0), reverse=self.descending)
        except TypeError:
            raise Refusal(
                Code.BAD_ARGUMENTS, "Its items' keys are of different types, so they have no order."
            ) from None
        return [item for _, item in (*known, *(each for each in keyed if each[0] is None))][: self.limit]


def _key(value: Any) -> str:
    """Is the same for equal values, such as 1 and 1.0, and differs for 1 and "1"."""
    return exact_json.dumps(
        int(value) if isinstance(value, float) and value.is_integer() else jsonable(value), sort_keys=True
    )


class Group(ListNode):
    """Groups a list by a key, and counts and sums each group."""

    by: Formula
    sums: dict[Name, Formula] = Field(default_factory=dict)

    def changed(self, items: list[Any], step: Step) -> list[Any]:
        key_of, groups = evaluator(self.by, step), dict[str, dict[str, Any]]()
        terms = {name: evaluator(formula, step) for name, formula in self.sums.items()}
        for item in items:
            empty = {"key": (key := key_of(item)), "count": 0, **dict.fromkeys(terms, 0), "items": []}
            group = groups.setdefault(_key(key), empty)
            group["count"] += 1
            group["items"].append(item)
            for name, term in terms.items():
                if type(amount := term(item)) not in (int, float, NoneType):
                    raise Refusal(Code.BAD_ARGUMENTS, f"What it sums as {name} is not a number.")
                group[name] += Decimal(str(amount or 0))  # so that 0.1 and 0.2 make 0.3
        return list(groups.values())

    def faults(self, flow: Flow, policy: Policy) -> Iterator[str]:
        for name in self.sums.keys() & {"key", "count", "items"}:
            yield f'cannot have a sum called "{name}", which each group has already'


class Join(ListNode):
    """Pairs the records of two lists whose keys are equal. A field that both have keeps the first list's value."""

    other: Annotated[Items, Field(alias="with")]
    key: Formula
    other_key: Formula | None = None
    keep_unmatched: StrictBool = False

    def changed(self, items: list[Any], step: Step) -> list[Any]:
        others, by_key, joined = items_in(step.render(self.other)), defaultdict[str, list[Any]](list), list[Any]()
        if not all(isinstance(each, dict) for each in (*items, *others)):
            raise Refusal(Code.BAD_ARGUMENTS, "It joins records, and an item is not one.")
        for key, other in zip(map(evaluator(self.other_key or self.key, step), others), others, strict=True):
            by_key[_key(key)] += [other] * (key is not None)
        for key, item in zip(map(evaluator(self.key, step), items), items, strict=True):
            joined += [item | other | item for other in by_key[_key(key)] or [{}] * self.keep_unmatched]
            items_in(joined)  # equal keys multiply, so the limit is checked as it grows
        return joined


class Parse(Node):
    """Reads JSON, CSV with headings, or lines from a text."""

    text: str
    format: AnyCase[Literal["json", "csv", "lines"]] = "json"
    delimiter: str = Field(",", min_length=1, max_length=1)

    async def run(self, step: Step) -> Any:
        text = unfenced_whole(as_text(step.render(self.text)).removeprefix("\ufeff"))
        try:
            if self.format == "json":
                return exact_json.loads(text)
            if self.format == "lines":
                return [line.strip() for line in text.splitlines() if line.strip()]
            rows = csv.reader(io.StringIO(text, newline=""), delimiter=self.delimiter, strict=True)
            headings, *records = [row for row in rows if "".join(row).strip()] or [[]]
            if len(names := dict.fromkeys(map(str.strip, headings))) < len(headings):
                raise ValueError("two columns have the same heading")
            if any(len(row) != len(names) for row in records):
                raise ValueError("a row has more or fewer cells than there are headings")
            return [dict(zip(names, row, strict=True)) for row in records]
        except (Unreadable, ValueError, csv.Error) as why:
            raise Refusal(Code.BAD_ARGUMENTS, f"Its text is not {self.format.upper()}: {why}.") from None


def unfenced_whole(text: str) -> str:
    return unfenced(text) if text.lstrip().startswith("```") else text
