"""Tells which segments of the paths that were called are values, and which are the API's own words."""

import re
from collections import defaultdict
from collections.abc import Collection

from pillion.drafts.recorded import HIDDEN

Path = tuple[str, ...]

ID, ANY_DEPTH = "{}", "**"
_ID = re.compile(
    r"""\d+ | \d+(?:\.\d+){2,}            # 7, 1.2.0
    | (?=.*\d)[0-9a-fA-F-]{8,}            # a hash or a UUID
    | (?=(?:.*?\d){3})[\w:=+~-]+          # 2026-12-01
    | [A-Za-z]+[-_]\d+                    # PROJ-7
    | (?=.*\d)(?=.*[A-Z])[\w-]{10,}       # a random key
    | [a-z]{2,5}_(?=.*[A-Z])\w{10,}       # cus_NffrFeUfNV
    | .*[%*].*""",
    re.VERBOSE,
)
_VERSION = re.compile(r"v\d+\w*|\d{4}-\d\d(?:-\d\d)?-preview")
_EXTENSION = re.compile(r"\.[A-Za-z]\w{0,7}$")
_ROOTS = ("", "api", "apis", "rest", "rpc")
_LONGEST_WORD = 64
_SEVERAL, _MANY = 8, 30


def without_id(segment: str) -> str:
    is_id = len(segment) > _LONGEST_WORD or HIDDEN.search(segment) or _ID.fullmatch(_EXTENSION.sub("", segment))
    return ID if is_id and not _VERSION.fullmatch(segment) else segment


def folded(paths: Collection[Path], parent: str = "") -> dict[Path, Path]:
    """Returns each path's pattern. Names that do not look like ids are told by how many stand side by side."""
    is_root = parent.lower() in _ROOTS or _VERSION.fullmatch(parent)
    if not is_root and _is_a_folder(paths):
        return dict.fromkeys(paths, (ANY_DEPTH,))
    names = {path[0] for path in paths if path} - {ID, ANY_DEPTH, ""}
    values = names if not is_root and _are_values(names, parent) else set()
    branches: defaultdict[str, list[Path]] = defaultdict(list)
    for path in filter(None, paths):
        branches[ID if path[0] in values else path[0]].append(path)
    patterns: dict[Path, Path] = {(): ()}
    for head, branch in branches.items():
        tails = folded({path[1:] for path in branch}, head)
        patterns |= {path: (head, *tails[path[1:]]) for path in branch}
    return patterns


def _are_values(names: set[str], parent: str) -> bool:
    """Reports whether sibling segments are values of one parameter.

    Several under a plural (/users/ann), several slugs (/blog/how-to), or very many.
    """
    slugs = sum(not name.isalpha() for name in names)
    return len(names) >= (_SEVERAL if parent.endswith("s") else _MANY) or slugs >= _SEVERAL


def _is_a_folder(paths: Collection[Path]) -> bool:
    depths = {len(path) for path in paths}
    are_files = all(path and (path[-1] == ID or _EXTENSION.search(path[-1])) for path in paths)
    has_named_files = sum(bool(path and _EXTENSION.search(path[-1])) for path in paths) >= _SEVERAL
    return are_files and has_named_files and 1 in depths and len(depths) > 2
