"""`make reference` rewrites docs/reference.md from the schemas. Only the meanings are written by hand, and are kept."""

import re
from pathlib import Path

from pydantic import BaseModel

from pillion.cli.schema import MODELS, json_schema
from pillion.policy.capability import Capability
from pillion.policy.config import NEED_A_RESTART
from pillion.policy.connectors import Connected, HttpConfig
from pillion.policy.kinds import KINDS
from pillion.policy.schema import Model

PAGE = Path(__file__).parents[2] / "docs/reference.md"
FILES = {"config": "sidecar.yaml", "rules": "A rule file", "ceiling": "The ceiling"}
LEAD = f"""# Reference

Every key, with its type and default as the schema has them; `pillion schema` prints that for an editor. Paths are
relative to `sidecar.yaml`. Durations are written `1.5s`, `10m` or `24h`, and sizes `512KB` or `16MB`. Secrets never
stand in YAML: a key `x_env` names a variable, and its twin `x_file` a file that may rotate.

Edits take effect within a second, but for these keys of `sidecar.yaml`:
{", ".join(f"`{key}`" for key in NEED_A_RESTART)}.
They wait for a restart, which shows in the log, in `GET /rules` and in `pillion_restart_needed`.
"""
WORDS = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "mapping", None: "any"}
UNITS = {"duration": {"d": 86400, "h": 3600, "m": 60, "s": 1}, "size": {"GB": 2**30, "MB": 2**20, "KB": 2**10}}


def type_of(schema):
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return f"[{name}](#{name.lower()})"
    if options := schema.get("anyOf", schema.get("oneOf")):
        if options[0].get("items") == options[-1]:
            return f"{type_of(options[-1])}, or a list"
        return " or ".join(dict.fromkeys(map(type_of, options)))
    if values := schema.get("enum", [schema["const"]] if "const" in schema else []):
        return ", ".join(f"`{value}`" for value in values)
    if "items" in schema:
        return f"list of {type_of(schema['items'])}"
    if isinstance(inner := schema.get("additionalProperties"), dict) and inner:
        return f"names: {type_of(inner)}"
    return schema.get("title") or schema.get("format") or WORDS.get(schema.get("type"), schema.get("type"))


def default_of(field, kind):
    value = None if field.default_factory or field.is_required() else field.default
    if value in (None, (), "", {}) or isinstance(value, BaseModel | dict):
        return ""
    if units := UNITS.get(kind):
        unit = next((unit for unit, size in units.items() if value % size == 0), "s")
        return f"`{value / units[unit]:g}{unit}`"
    return f"`{', '.join(map(str, value)) if type(value) is tuple else str(value).lower() if isinstance(value, bool) else value}`"


def models(base=Model):
    return {
        name: each
        for child in base.__subclasses__()
        if child.__module__.startswith("pillion.policy")
        for name, each in {child.__name__: child, **models(child)}.items()
    }


def table(name, schema, model, meanings):
    fields, keys = {each.alias or key: each for key, each in model.model_fields.items()}, schema["properties"]
    lines = ["", "| Key | Type | Default | Meaning |", "|---|---|---|---|"]
    for key, each in sorted(keys.items(), key=lambda pair: pair[0] not in ("version", "type")):
        is_common = issubclass(model, Connected) and key in Connected.model_fields and model is not HttpConfig
        is_common |= model in KINDS and key in Capability.model_fields
        if is_common or (key.endswith("_file") and key.replace("_file", "_env") in keys):
            continue
        kind, twin = type_of(each).removesuffix(" or null"), key.replace("_env", "_file")
        default = "required" if key in schema.get("required", ()) else default_of(fields[key], kind)
        names = f"`{key}`" + f", `{twin}`" * (twin != key and twin in keys)
        lines.append(
            f"| {names} | {'secret' if ', ' in names else kind} | {default} | {meanings.get((name, key), meanings.get(('Capability', key), '') if model in KINDS else '')} |"
        )
    return lines


def page():
    sections = re.findall(r"^#{2,} (.*)\n((?:[^#\n].*\n|\n)*)", PAGE.read_text(), re.MULTILINE)
    meanings = {
        (name, key): text
        for name, rows in sections
        for key, text in re.findall(r"^\| `(\w+)`.* \| (.*) \|$", rows, re.MULTILINE)
    }
    lines, known = [LEAD.strip()], models()
    for kind, title in FILES.items():
        schema = json_schema(kind)
        enums = {name: type_of(part) for name, part in schema["$defs"].items() if "properties" not in part}
        lines += ["", f"## {title}", *table(title, schema, MODELS[kind], meanings)]
        if kind == "rules":
            common = schema["$defs"]["ToolCapability"]
            common = common | {
                "properties": {k: v for k, v in common["properties"].items() if k in Capability.model_fields}
            }
            lines += [
                "",
                "### Capability",
                "",
                "Every kind of capability takes these keys.",
                *table("Capability", common, Capability, meanings),
            ]
        for name, part in schema["$defs"].items():
            if name not in enums and f"### {name}" not in lines:
                lines += ["", f"### {name}", *table(name, part, known[name], meanings)]
        for name, values in enums.items():
            lines = [line.replace(f"[{name}](#{name.lower()})", values) for line in lines]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
