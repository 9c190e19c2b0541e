"""The form in which the id of a conversation or an end user is stored.

An id may be an email address or a phone number. Such an id is masked, and a keyed digest after it keeps two people
apart and lets a search find one.
"""

from collections.abc import Callable
from functools import lru_cache

from pillion.masking import styles
from pillion.masking.finder import Finder
from pillion.masking.masker import Masker
from pillion.masking.spans import Kind
from pillion.storage.keys import DataKey

_MASKER = Masker(Finder(tuple(Kind)), styles.partial)
_DIGEST_MARK = " #"


@lru_cache(maxsize=1024)
def _masked(text: str) -> str:
    return _MASKER.replacing(text, _MASKER.finder.find(text))


def stored_forms(text: str | None, key: Callable[[], DataKey]) -> tuple[str, ...]:
    """Returns an id's form under each data key, the newest first. `key` is called only if the id must be masked."""
    if not text:
        return ()
    if is_masked(text) or (masked := _masked(text)) == text:
        return (text,)
    return tuple(masked + _DIGEST_MARK + digest[:12] for digest in key().digests(b"id", text.encode()))


def stored_form(text: str, key: DataKey) -> str | None:
    return stored_forms(text, lambda: key)[0] if text else None


def is_masked(stored: str) -> bool:
    return _DIGEST_MARK in stored
