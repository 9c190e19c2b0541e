"""Conditions in CEL, over a call's arguments and its agent's attributes."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pillion.policy.problems import suggestion
from pillion.policy.schema import from_text

_STRING = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'""")
_INDEX = re.compile(r"""\[\s*["']([\w-]+)["']\s*\]""")
_PATH = re.compile(r"(?<![\w.])(args|agent|nodes)\b((?:\.[\w@]++(?!\s*\())*)")
_LOOP_VARIABLE = re.compile(r"\.(?:all|exists|exists_one|map|filter)\(\s*(\w+)")
_TYPES = frozenset("bool bytes double int list map null_type string type uint".split())
_FUNCTIONS = _TYPES | set(
    "contains duration endsWith has matches max min size startsWith timestamp getDate getDayOfMonth getDayOfWeek "
    "getDayOfYear getFullYear getHours getMilliseconds getMinutes getMonth getSeconds".split()
)


class Undecidable(Exception):
    """Its message never quotes a value."""


class Condition:
    def __init__(self, text: str, roots: tuple[str, ...] = ("args", "agent")) -> None:
        import cel  # it takes 10 MB, so it loads with the first rule that needs it

        self.text = " ".join(text.split())
        try:
            self._program = cel.compile(text)
        except ValueError as error:
            column = re.search(r"<input>:\d+:(\d+)", str(error))
            raise ValueError(
                f"is not valid CEL{f' near column {column[1]}' if column else ''}; write it like args.amount <= 500"
            ) from None
        self._check_names(roots)
        code = _STRING.sub('""', _INDEX.sub(lambda index: "." + index[1].replace("-", "@"), text))
        self.paths = paths = [(root, path[1:].replace("@", "-")) for root, path in _PATH.findall(code)]
        self.arguments = {path for root, path in paths if root == "args" and path}
        self.attributes = {path.partition(".")[0] for root, path in paths if root == "agent" and path}
        self.reads_every_argument = ("args", "") in paths
        self.words = {double or single for double, single in _STRING.findall(text)}
        self._check_is_a_test(code)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Condition) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def holds(self, arguments: Mapping[str, Any], agent: Mapping[str, Any], **more: Any) -> bool:
        try:
            result = self._program.execute({"args": arguments, "agent": agent, **more})
        except KeyError:
            raise Undecidable("something that it reads is missing") from None
        except Exception:
            raise Undecidable("a value has the wrong type, or is out of range") from None
        if not isinstance(result, bool):
            raise Undecidable("it gives neither true nor false")
        return result

    def _check_names(self, roots: tuple[str, ...]) -> None:
        known = {*roots, *_TYPES, *_LOOP_VARIABLE.findall(self.text)}
        for name in sorted(self._program.variables()):
            if name not in known:
                raise ValueError(f'reads "{name}", which does not exist; write {".NAME or ".join(roots)}.NAME')
        for name in self._program.functions():
            if name[0].isalpha() and name not in _FUNCTIONS:
                raise ValueError(f'calls "{name}", which does not exist{suggestion(name, _FUNCTIONS)}')

    def _check_is_a_test(self, code: str) -> None:
        if not re.search(r"[<>=!?(]|\bin\b|\btrue\b|\bfalse\b|&&|\|\|", code) and not _PATH.fullmatch(code.strip()):
            raise ValueError("gives neither true nor false; compare it with something")


When = Annotated[Condition, from_text(Condition)]
