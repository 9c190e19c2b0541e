"""The blocks of a model's output that its provider signs. One changed character, and the next turn is rejected."""

import re
from bisect import bisect_right

from pillion.masking.spans import Edit

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_MEMBER = rf'\s*"(?:thinking|signature|data)"\s*:\s*{_STRING}\s*'
_TYPE = r'\s*"type"\s*:\s*"(?:thinking|redacted_thinking|thinking_delta|signature_delta)"\s*'
_SIGNED = re.compile(
    rf"\{{(?:{_MEMBER},){{0,2}}{_TYPE}(?:,{_MEMBER}){{0,2}}\}}"
    r'|"(?:encrypted_content|thoughtSignature|thought_signature)"\s*:\s*"[\w+/=-]{64,}"'
)


def outside_signed_blocks(text: str, edits: list[Edit]) -> list[Edit]:
    if not edits or not ("thinking" in text or "ignature" in text or "encrypted_content" in text):
        return edits
    bounds = [offset for block in _SIGNED.finditer(text) if _is_signed(block[0]) for offset in block.span()]
    return [edit for edit in edits if bisect_right(bounds, edit.start) % 2 == 0]


def _is_signed(block: str) -> bool:
    return not block.startswith("{") or any(mark in block for mark in ('"signature"', '_delta"', '"redacted_thinking"'))
