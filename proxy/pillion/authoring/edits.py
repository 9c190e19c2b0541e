"""A draft is a list of edits, each to one named entry. It applies to any files in which those entries are unchanged."""

import difflib
import hashlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from pillion.admin.inputs import Input
from pillion.authoring.yaml_edits import is_same, with_data
from pillion.policy.files import File
from pillion.policy.schema import Name
from pillion.policy.yaml_source import read_yaml
from pillion.wire import exact_json
from pillion.wire.documents import dig

Section = Literal["agents", "capabilities", "flows"]
NEW_ENTRIES = "console.yaml"
_NEW_FILE = (
    b"# Rules that were added in the console. You may edit them here, or move them to another file.\nversion: 1\n"
)


class Edit(Input):
    section: Section
    name: Name
    value: dict[str, Any] | None  # None removes it
    was: str | None = None  # the digest of the entry that the editor started from


class Entry(NamedTuple):
    file: File
    value: Any

    @property
    def digest(self) -> str:
        return hashlib.sha256(exact_json.dumps(self.value).encode(errors="replace")).hexdigest()[:16]


def entries_in(files: Sequence[File]) -> dict[tuple[str, str], Entry]:
    entries: dict[tuple[str, str], Entry] = {}
    for file in files:
        data = read_yaml(*file).data
        for section in get_args(Section):
            named = dig(data, section)
            entries |= (
                {(section, name): Entry(file, it) for name, it in named.items()} if isinstance(named, dict) else {}
            )
    return entries


def conflicts(files: Sequence[File], edits: Sequence[Edit]) -> list[dict[str, Any]]:
    """Lists the edits whose entry someone else has changed, each with the entry as it now is."""
    entries, found = entries_in(files), []
    for edit in edits:
        entry = entries.get((edit.section, edit.name))
        digest, value = (entry.digest, entry.value) if entry else (None, None)
        if digest != edit.was and not is_same(value, edit.value):
            found.append({"section": edit.section, "name": edit.name, "value": value, "digest": digest})
    return found


def applied(files: Sequence[File], edits: Sequence[Edit], for_new_entries: str) -> tuple[File, ...]:
    entries, by_name, changed = entries_in(files), {each.name: each for each in files}, dict[File, dict[str, Any]]()
    for edit in edits:
        entry = entries.get((edit.section, edit.name))
        if is_same(entry.value if entry else None, edit.value):
            continue
        file = entry.file if entry else by_name.get(for_new_entries, File(for_new_entries, _NEW_FILE))
        data = changed.setdefault(file, {} if file in changed else dict(read_yaml(*file).data or {}))
        section = {**(data.get(edit.section) or {}), edit.name: edit.value}
        data[edit.section] = {name: value for name, value in section.items() if value is not None}
    by_name |= {file.name: with_data(file, data) for file, data in changed.items()}
    return tuple(sorted(by_name.values(), key=lambda each: Path(each.name)))


def patch_between(before: Sequence[File], after: Sequence[File]) -> str:
    """Writes a unified diff that `git apply` and `patch -p1` take."""
    earlier = dict(before)
    return "".join(line for name, content in after for line in _diff(name, earlier.get(name), content))


def _diff(name: str, old: bytes | None, new: bytes) -> Iterator[str]:
    lines = ([line.decode(errors="replace") for line in io.BytesIO(each or b"")] for each in (old, new))
    for line in difflib.unified_diff(
        next(lines), next(lines), "/dev/null" if old is None else f"a/{name}", f"b/{name}"
    ):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
