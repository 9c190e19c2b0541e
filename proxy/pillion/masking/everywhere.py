"""Makes sure that a value which is hidden in one place of a response is hidden in every other."""

from collections.abc import Callable, Collection
from typing import AnyStr

from pillion.masking.detectors.literals import LiteralDetector, is_distinctive
from pillion.masking.formats.base64_text import wrapped_texts
from pillion.masking.masker import Masker
from pillion.wire.values import replace


def masked_everywhere(masker: Masker, mask: Callable[[Masker], AnyStr]) -> tuple[AnyStr, Masker]:
    """Runs `mask`, and runs it again if what it hid still shows. Also returns the masker for its headers."""
    hidden: dict[str, str] = {}

    def noting(kind: str, value: str) -> str:
        hidden[value] = kind
        return masker.stand_in(kind, value)

    masked = mask(replace(masker, stand_in=noting))
    if not hidden:
        return masked, masker
    text = masked if isinstance(masked, str) else masked.decode(errors="replace")
    if not masker.fields and _plainly_lacks(text, hidden):
        return masked, masker
    values = {value.strip(): kind for value, kind in hidden.items() if is_distinctive(value.strip())}
    if not values:
        return masked, masker
    copies = LiteralDetector(values)
    thorough = replace(masker, finder=masker.finder.also(copies))
    wrapped = (inner for _, _, inner in wrapped_texts(text)) if masker.fields else ()
    may_show = "\ufffd" in text or copies.may_occur_in(text) or any(map(copies.may_occur_in, wrapped))
    return mask(thorough) if may_show else masked, thorough


def _plainly_lacks(text: str, values: Collection[str]) -> bool:
    """Settles the usual case, of a few values and no escapes, without building a detector."""
    if len(values) > 32 or not text.isascii() or any(map(text.__contains__, "\\%&\x1b")):
        return False
    return all(value.isascii() and value.strip() not in text for value in values)
