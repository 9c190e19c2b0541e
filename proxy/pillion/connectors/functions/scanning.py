"""Imports a team's own Python: every module of a folder, or of an installed package."""

import importlib
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

_packages = count()


def scan(folder: Path | None, package: str | None = None) -> list[Any]:
    """Returns all that the modules define or import. Raises `ValueError` with the place of what is wrong."""
    if folder and not folder.exists():
        raise ValueError(f"{folder} does not exist")
    try:
        return [item for module in _modules(folder, package) for item in vars(module).values()]
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
        raise ValueError(f"cannot be imported: {place}{type(error).__name__}: {error}") from None


def _modules(folder: Path | None, package: str | None) -> Iterator[ModuleType]:
    if folder:  # a package of its own, so that a file named json.py shadows nothing
        spec = ModuleSpec(package := f"pillion_functions_{next(_packages)}", None, is_package=True)
        spec.submodule_search_locations = [str(home := folder if folder.is_dir() else folder.parent)]
        sys.modules[package] = module_from_spec(spec)
        if str(home) not in sys.path:  # so that its files can import each other by name
            sys.path.append(str(home))
        for path in sorted(folder.rglob("*.py")) if folder.is_dir() else [folder]:
            parts = path.relative_to(home).with_suffix("").parts
            if not any(part.startswith((".", "_")) and part != "__init__" for part in parts):
                yield importlib.import_module(".".join((package, *parts)))
        return
    yield (top := importlib.import_module(package or ""))
    for module in pkgutil.walk_packages(getattr(top, "__path__", []), f"{package}."):
        if not module.name.endswith("__main__"):
            yield importlib.import_module(module.name)
