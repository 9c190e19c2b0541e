"""The nodes that write a result for people. In each, data stays text: it cannot add a link, a tag or a formula."""

import csv
import html
import io
import math
import re
from collections.abc import Iterator
from typing import Any, Literal

from pillion.audit.spreadsheet import kept_as_text
from pillion.core.refusal import Code, Refusal
from pillion.flows.formulas import Items, items_in
from pillion.flows.node import Node, Step
from pillion.flows.templates import HOLE, as_text
from pillion.policy.schema import AnyCase, OneOrMore
from pillion.wire.documents import dig

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#!]|(?<=\w):(?=//)|(?<=www)\.|^[-+=]|(?<=^\d)\.", re.IGNORECASE)
_WIDTH, _HEIGHT, _MARGIN, _MOST_POINTS = 640, 360, 56, 200


def _escaped(value: Any) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(as_text(value).split()))


class Markdown(Node):
    """Fills in a Markdown text. Values are escaped, and a list becomes bullet points."""

    text: str

    async def run(self, step: Step) -> str:
        def filled(hole: re.Match[str]) -> str:
            value = step.render(hole[0])
            return "\n".join(f"- {_escaped(each)}" for each in value) if isinstance(value, list) else _escaped(value)

        return HOLE.sub(filled, self.text)


class RecordsNode(Node):
    over: Items
    columns: OneOrMore[str] = ()

    def cells(self, step: Step) -> list[list[Any]]:
        """Returns the headings, and then a row for each record."""
        records = [each if isinstance(each, dict) else {"value": each} for each in items_in(step.render(self.over))]
        known = dict.fromkeys(name for each in records for name in each)
        for name in (name for name in self.columns if records and name not in known):
            raise Refusal(Code.BAD_ARGUMENTS, f'No record has the column "{name}".')
        names = list(self.columns or known)
        return [names, *([each.get(name) for name in names] for each in records)]


class Table(RecordsNode):
    """Writes records as a Markdown table."""

    async def run(self, step: Step) -> str:
        headings, *rows = ([*map(_escaped, row)] for row in self.cells(step))
        lines = (headings, ["---"] * len(headings), *rows) if headings else ()
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


class Csv(RecordsNode):
    """Writes records as a CSV file that a spreadsheet opens safely."""

    gives = ("name", "media_type", "content")

    name: str = "result.csv"

    async def run(self, step: Step) -> dict[str, str]:
        csv.writer(text := io.StringIO()).writerows(
            [as_text(kept_as_text(it)) for it in row] for row in self.cells(step)
        )
        name = re.sub(r"[^\w.-]+", "_", as_text(step.render(self.name))).lstrip(".")
        return {"name": name, "media_type": "text/csv", "content": "\ufeff" + text.getvalue()}


class Chart(Node):
    """Draws one field of some records against another, as bars or a line in SVG."""

    gives = ("media_type", "content")

    over: Items
    x: str
    y: str
    kind: AnyCase[Literal["bar", "line"]] = "bar"
    title: str = ""

    async def run(self, step: Step) -> dict[str, str]:
        points = [(as_text(dig(each, self.x)), dig(each, self.y)) for each in items_in(step.render(self.over))]
        if len(points) > _MOST_POINTS:
            raise Refusal(Code.TOO_LARGE, f"It has {len(points)} points, and draws {_MOST_POINTS}; group them first.")
        if not all(isinstance(value, int | float) and abs(value) < 1e300 for _, value in points):
            raise Refusal(Code.BAD_ARGUMENTS, f'"{self.y}" is not a number in every record.')
        shapes = [_text(_WIDTH / 2, 24, as_text(step.render(self.title)) or self.y), *self._shapes(points)]
        head = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" style="font: 12px sans-serif"'
        return {"media_type": "image/svg+xml", "content": f"<svg {head}>{''.join(shapes)}</svg>"}

    def _shapes(self, points: list[tuple[str, float]]) -> Iterator[str]:
        low, high = min([0, *(y for _, y in points)]), max([0, *(y for _, y in points)])
        across, every = (_WIDTH - 2 * _MARGIN) / max(len(points), 1), math.ceil(len(points) / 8)

        def level(value: float) -> float:
            return _HEIGHT - _MARGIN - (value - low) / (high - low or 1) * (_HEIGHT - 2 * _MARGIN)

        for value in {low, 0, high}:
            yield f'<path d="M{_MARGIN} {level(value):.1f}H{_WIDTH - _MARGIN}" stroke="#bbb"/>'
            yield _text(_MARGIN / 2, level(value) + 4, f"{value:.6g}")
        placed = [(_MARGIN + (index + 0.5) * across, level(value)) for index, (_, value) in enumerate(points)]
        yield from (
            _text(x, _HEIGHT - _MARGIN + 18, label[:12])
            for (x, _), (label, _) in list(zip(placed, points, strict=True))[:: every or 1]
        )
        if self.kind == "line":
            line = " ".join(f"{x:.1f},{y:.1f}" for x, y in placed)
            yield f'<polyline points="{line}" fill="none" stroke="#2153b3"/>'
        for x, y in placed if self.kind == "bar" else ():
            yield f'<path d="M{x:.1f} {level(0):.1f}V{y:.1f}" stroke="#2153b3" stroke-width="{across * 0.7:.1f}"/>'


def _text(x: float, y: float, text: str) -> str:
    shown = html.escape("".join(filter(str.isprintable, text)))
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="middle">{shown}</text>'
