"""A drafted rule file as YAML that people like to read, and that Pillion's strict reader takes."""

import re
from collections.abc import Container, Iterable, Mapping
from typing import Any

import yaml

from pillion.policy.problems import InvalidFiles
from pillion.policy.yaml_source import read_yaml


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    try:
        is_plain = text.isprintable() and text != "<<" and read_yaml("", text.encode()).data == text
    except InvalidFiles:
        is_plain = False
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else '"')


_Dumper.add_representer(str, _text)
_Dumper.add_multi_representer(float, lambda dumper, number: dumper.represent_float(float(number)))


def inline(value: Any) -> str:
    style: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "width": 2**30, "allow_unicode": True}
    return str(yaml.dump([value], Dumper=_Dumper, **style)).strip()[1:-1]


def comment(text: str, indent: str = "") -> str:
    return f"{indent}# {''.join(each if each.isprintable() else ' ' for each in text)}"


def capability(name: str, keys: Mapping[str, Any], remarks: Iterable[str] = ()) -> list[str]:
    lines = [*(comment(remark, "  ") for remark in remarks), f"  {inline(name)}:"]
    for key, value in keys.items():
        if key == "params":
            lines += ["    params:", *(f"      {inline(each)}: {inline(schema)}" for each, schema in value.items())]
        else:
            lines.append(f"    {key}: {inline(value)}")
    return lines


def fresh_name(words: str, taken: Container[str]) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", words).lower()).strip("_")[:56] or "call"
    return next(each for n in range(1, 2**31) if (each := name + f"_{n}" * (n > 1)) not in taken)
