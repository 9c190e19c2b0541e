"""Prints what agents wrote so that it stays text: no escape sequence of theirs reaches a terminal."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click


def printable(value: object) -> str:
    text = "-" if value is None else str(value)
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_rows(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], *, as_json: bool) -> None:
    if as_json:
        for row in rows:
            click.echo(json.dumps(row))
        return
    lines = [[name.upper() for name in columns], *([printable(row[name]) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def print_fields(fields: Mapping[str, Any]) -> None:
    """Prints each name beside its value. A list gets one line for each item."""
    for name, value in fields.items():
        for item in value if isinstance(value, list) else [value] * (value is not None):
            click.echo(f"{name:<17} {printable(item)}")


def call_line(call: Mapping[str, Any]) -> str:
    return (
        f"{call['time']} {call['capability'] or '-'} {call['method']} {call['url']} -> {call['code'] or call['status']}"
    )
