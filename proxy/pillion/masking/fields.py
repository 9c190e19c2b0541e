"""Values that are hidden for the name that they stand under, such as people's names and addresses."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

_CREDENTIAL = re.compile(
    r"(?:pass(?:word|wd|phrase|code)?|pwd|secret|token|key|auth|authorization|signature|sig|credentials?|cookie"
    r"|session|sessionid|jwt|otp|密码)$"
)
_REPEAT = re.compile(r"[_:][0-9]+$")  # a second column called `name` becomes `name_2`, or in SQLite `name:1`
_PATH_MARKS = re.compile(r"[.\[\]]+")
_IGNORED = str.maketrans("", "", " _-")


@lru_cache(maxsize=4096)
def _steps(name: str) -> tuple[str, ...]:
    """Splits a field's path into normalised steps.

    `customer[0][Full-Name]` and `customer.full_name` are the same two steps.
    """
    steps = _PATH_MARKS.split(re.sub(r"[\s_\ufeff-]", "", name).casefold())
    return tuple(step for step in steps if step and not step.isdecimal())


class Fields:
    def __init__(self, names: Iterable[str] = (), *, credentials: bool = False) -> None:
        """Compiles field names.

        `name` covers that field at any depth; `customer.name` only the one directly under `customer`.
        """
        self._labels = {_steps(name): field_label(name) for name in names}
        self._last_steps = {steps[-1] for steps in self._labels if steps}
        self._longest = max(map(len, self._labels), default=0)
        self._credentials = credentials

    def __bool__(self) -> bool:
        return bool(self._labels) or self._credentials

    def may_be_named_in(self, text: str) -> bool:
        """Makes a quick check of whether a text could hold one of the listed fields' names."""
        return bool(self._last_steps) and any(map(text.casefold().translate(_IGNORED).__contains__, self._last_steps))

    def cover(self, path: Sequence[str]) -> str | None:
        """Returns the label of the field that hides the value at the end of `path`, if one does."""
        if not self:
            return None
        steps = tuple(step for name in path[-max(self._longest, 1) :] for step in _steps(name[-256:]))
        if self._credentials and steps and _CREDENTIAL.search(steps[-1]):
            return "credential"
        label = next(filter(None, (self._labels.get(steps[-n:]) for n in range(1, self._longest + 1))), None)
        if not label and path and path[-1][-1:].isdigit() and (repeat := _REPEAT.search(name := path[-1][-256:])):
            return self.cover([*path[:-1], name[: repeat.start()]])
        return label


def field_label(name: str) -> str:
    return re.sub(r"\W+", "_", name.rpartition(".")[2].casefold())[:64] or "field"
