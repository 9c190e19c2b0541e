"""The blocks of a model's output that its provider signs. One changed character, and the next turn is rejected."""

import re
from bisect import bisect_right

from pillion.masking.spans import Edit
from pillion.protocols.models.providers import PROVIDERS

_SIGNED = re.compile("|".join(each.signed for each in PROVIDERS.values() if each.signed))
_HINTS = ("thinking", "ignature", "encrypted_content", "reasoningContent")


def outside_signed_blocks(text: str, edits: list[Edit]) -> list[Edit]:
    if not edits or not any(map(text.__contains__, _HINTS)):
        return edits
    bounds = [offset for block in _SIGNED.finditer(text) if _is_signed(block[0]) for offset in block.span()]
    return [edit for edit in edits if bisect_right(bounds, edit.start) % 2 == 0]


def _is_signed(block: str) -> bool:
    return not block.startswith("{") or any(mark in block for mark in ('"signature"', '_delta"', '"redacted_thinking"'))
