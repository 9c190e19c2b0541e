"""Masks a chat request message by message, so that the history which every turn resends is masked only once."""

import hashlib
import json
import os
import re
import threading
from collections import OrderedDict
from collections.abc import Hashable

from pillion.masking.formats.json_text import mask_json
from pillion.masking.masker import Masker

SHORTEST_REQUEST = 4096
MAX_BYTES = 4 * 1024**2
_BYTES_PER_ENTRY = 256
_LIST = re.compile(r'"(messages|input|contents|tools)"\s*:\s*\[\s*(?=\{)')
_BETWEEN = re.compile(r"\s*(?:,\s*|(?=\]))")
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")  # so that no detector takes a marker for a number
_skip_value = json.JSONDecoder(strict=False).raw_decode


class ChatCache:
    """Keeps masked messages by their hash. An entry serves only the owner that it was made for."""

    def __init__(self) -> None:
        self._masked: OrderedDict[Hashable, str | None] = OrderedDict()  # None where masking changes nothing
        self._size = 0
        self._lock = threading.Lock()  # large bodies are masked in threads

    def mask(self, masker: Masker, text: str, owner: Hashable) -> str:
        """Gives what `mask_json` would. `owner` must differ wherever the agent or the masker does."""
        outline, lists, position, marker = [], [], 0, f'"{os.urandom(12).hex().translate(_AS_LETTERS)} "'
        try:
            while opening := _LIST.search(text, position):
                outline += [text[position : opening.end()], marker]
                position, masked = self._list_at(masker, text, opening, owner)
                lists.append(masked)
        except (ValueError, RecursionError):  # it is not valid JSON, which `mask_json` copes with
            return mask_json(masker, text)
        around = mask_json(masker, "".join([*outline, text[position:]])).split(marker)
        if len(around) != len(lists) + 1:  # a field hides a whole list
            return mask_json(masker, text)
        return "".join(piece for pair in zip(around, [*lists, ""], strict=True) for piece in pair)

    def _list_at(self, masker: Masker, text: str, opening: re.Match[str], owner: Hashable) -> tuple[int, str]:
        pieces, position = [], opening.end()
        while not text.startswith("]", position):
            end = _skip_value(text, position)[1]
            if not (between := _BETWEEN.match(text, end)):
                raise ValueError
            pieces += [self._message(masker, opening[1], text[position:end], owner), between[0]]
            position = between.end()
        return position, "".join(pieces)

    def _message(self, masker: Masker, name: str, message: str, owner: Hashable) -> str:
        key = owner, name, hashlib.sha256(message.encode(errors="surrogatepass")).digest()
        with self._lock:
            if key in self._masked:
                self._masked.move_to_end(key)
                return self._masked[key] or message
        lead = f'{{"{name}":['
        masked = mask_json(masker, f"{lead}{message}]}}")[len(lead) : -2]
        with self._lock:
            if key not in self._masked:
                self._masked[key] = kept = masked if masked != message else None
                self._size += _BYTES_PER_ENTRY + len(kept or "")
            while self._size > MAX_BYTES:
                self._size -= _BYTES_PER_ENTRY + len(self._masked.popitem(last=False)[1] or "")
        return masked
