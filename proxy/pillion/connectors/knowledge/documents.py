"""Reads a text or Markdown file as passages, each of which knows its line and its heading."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from semantic_text_splitter import MarkdownSplitter, TextSplitter

from pillion.connectors.knowledge.store import Passage

MAX_BYTES = 16 * 1024**2
_MARKDOWN = (".md", ".markdown")
SUFFIXES = (*_MARKDOWN, ".txt")
_MAX_HEADING = 200  # it is embedded and stored with each passage below it
_HEADING_OR_OTHER = re.compile(
    r"\A---\n(?s:.*?)^---$|^(`{3,}|~{3,})(?s:.*?)(?:^\1|\Z)"  # front matter and code hold no headings
    r"|^#{1,6}[ \t](?P<marked>.*)|^(?P<underlined>\w.*)\n(?:=+|--+)[ \t]*$",
    re.MULTILINE,
)


class Document(NamedTuple):
    digest: str
    passages: list[Passage]


def read_document(path: Path, passage_size: int) -> Document:
    """Raises `ValueError` with what is wrong."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES:,} bytes; split it")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError("it is not UTF-8 text; save it as that")
    is_markdown = path.suffix.lower() in _MARKDOWN
    splitter = MarkdownSplitter(passage_size) if is_markdown else TextSplitter(passage_size)
    found = _HEADING_OR_OTHER.finditer(text) if is_markdown else ()
    starts = [(0, 0, ""), *((*each.span(), _title(each[each.lastgroup])) for each in found if each.lastgroup)]
    passages: list[Passage] = []
    line, counted = 1, 0
    for (start, body, heading), end in zip(starts, [*(each[0] for each in starts[1:]), len(text)], strict=True):
        for offset, piece in splitter.chunk_indices(text[start:end]):
            line, counted = line + text.count("\n", counted, start + offset), start + offset
            is_only_the_heading = start + offset + len(piece) <= body <= start + passage_size and (
                passages or end < len(text)
            )
            if not is_only_the_heading:
                passages.append(Passage(line, heading, piece))
    return Document(hashlib.sha256(f"{passage_size}\n{text}".encode()).hexdigest(), passages)


def _title(written: str) -> str:
    return re.sub(r"\s#+$", "", written[:_MAX_HEADING].strip()).strip()
