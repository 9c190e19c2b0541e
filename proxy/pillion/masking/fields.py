"""Values that are hidden for the name that they stand under, such as people's names and addresses."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

_CREDENTIAL = re.compile(
    r"(?:pass(?:word|wd|phrase|code)?|pwd|secret|token|key|auth|authorization|signature|sig|credentials?|cookie"
    r"|session|sessionid|jwt|otp|密码)$"
)
_PATH_MARKS = re.compile(r"[.\[\]]+")


@lru_cache(maxsize=4096)
def _steps(name: str) -> tuple[str, ...]:
    """`customer[0][Full-Name]` and `customer.full_name` are the same two steps."""
    steps = _PATH_MARKS.split(re.sub(r"[\s_\ufeff-]", "", name).casefold())
    return tuple(step for step in steps if step and not step.isdecimal())


class Fields:
    def __init__(self, names: Iterable[str] = (), *, credentials: bool = False) -> None:
        """`name` covers that field at any depth; `customer.name` only the one directly under `customer`."""
        self._paths = {_steps(name) for name in names}
        self._longest = max(map(len, self._paths), default=0)
        self._credentials = credentials

    def __bool__(self) -> bool:
        return bool(self._paths) or self._credentials

    def cover(self, path: Sequence[str]) -> bool:
        """Whether the value at the end of `path` is a field to hide."""
        steps = tuple(step for name in path[-max(self._longest, 1) :] for step in _steps(name[-256:]))
        if self._credentials and steps and _CREDENTIAL.search(steps[-1]):
            return True
        return any(steps[-length:] in self._paths for length in range(1, self._longest + 1))
