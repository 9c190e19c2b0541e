"""Answers where a value came from, and finds the values that a call adds to its conversation.

A mask token stands for its value throughout, so that provenance is the same with and without masking.
"""

import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import islice
from typing import Any
from urllib.parse import unquote

from pillion.conversations.state import MAX_APPEARANCES, MAX_TRUSTED, MAX_WRITTEN, Conversation, Source
from pillion.conversations.values import digest, is_structured, spellings, words_in
from pillion.masking.tokens import TOKEN, Tokens, UnknownToken
from pillion.wire.documents import leaves

_ORIGIN = re.compile(r"https?://[^/%@]+/", re.IGNORECASE)
_SEARCHED_FOR_SOURCES = 256 * 1024  # characters of one result


class Trust(Enum):
    NONE = auto()
    TRUSTED = auto()  # it is from the user, or from a trusted field
    APPROVED = auto()


class Provenance:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    def is_from_user(self, conversation: Conversation, value: object) -> bool:
        return any(map(conversation.words.contain, self._spellings(value)))

    def is_trusted(self, conversation: Conversation, value: object) -> bool:
        return self.trust_in(conversation, value) is not Trust.NONE

    def trust_in(self, conversation: Conversation, value: object) -> Trust:
        for text in self._spellings(value):
            if (is_approved := conversation.trusted.get(digest(text))) is not None:
                return Trust.APPROVED if is_approved else Trust.TRUSTED
            if conversation.words.contain(text):
                return Trust.TRUSTED
        return Trust.NONE

    def source_of(self, conversation: Conversation, value: object) -> Source | None:
        """Finds the untrusted result in which a value first appeared, or failing that a link's host."""
        longest = max(words_in(self._spellings(value)[0]), key=len, default="")
        return next(filter(None, map(conversation.appearances.get, _marks(longest))), None)

    def text_of(self, value: object) -> str:
        return self._spellings(value)[0]

    def digest(self, value: object) -> str:
        return digest(self._spellings(value)[0])

    def written_in(self, arguments: Any) -> list[str]:
        """Digests what an upstream could echo from arguments: each value, and the addresses and numbers in it."""
        found: set[str] = set()
        for text in self._texts(leaves(arguments, with_keys=True)):
            found.add(digest(text))
            found.update(map(digest, islice(filter(is_structured, set(words_in(text))), MAX_WRITTEN + 1)))
            if len(found) > MAX_WRITTEN:
                break
        return list(found)

    def trusted_in(self, data: Any, fields: Collection[str], arguments: Any) -> list[str]:
        """Digests the values of a result's trusted fields, except those that only echo the call's arguments."""
        if not (values := list(islice(leaves(list(_under(data, fields)), with_keys=True), MAX_TRUSTED))):
            return []
        if len(echoes := set(self.written_in(arguments))) > MAX_WRITTEN:
            return []
        return [each for each in dict.fromkeys(map(digest, self._texts(values))) if each not in echoes]

    def appearing_in(self, data: Any) -> list[int]:
        """Hashes the words of a result, so that an approver can be told where a value first appeared."""
        texts, room = [], _SEARCHED_FOR_SOURCES
        for text in self._texts(leaves(data, with_keys=True)):
            texts.append(text[:room])
            if (room := room - len(text)) <= 0:
                break
        words = sorted(set(words_in(" ".join(texts))), key=is_structured, reverse=True)
        return list({mark for word in words[: MAX_APPEARANCES // 4] for mark in _marks(word)})

    def _texts(self, values: Iterable[object]) -> Iterator[str]:
        return (text for value in values if (text := self._spellings(value)[0]))

    def _spellings(self, value: object) -> list[str]:
        if not isinstance(value, str):
            return spellings(value)
        text = TOKEN.sub(self._value_of, value) if "tok_" in value else value
        origin = _ORIGIN.match(text) if "%" in text else None  # decoded, an origin could name another host
        return [text, origin[0] + unquote(text[origin.end() :])] if origin else [text]

    def _value_of(self, token: re.Match[str]) -> str:
        with suppress(UnknownToken):
            return self._tokens.value_of(token[0])
        return token[0]


def _marks(word: str) -> list[int]:
    forms = dict.fromkeys([word, word.partition("/")[0]])
    return [zlib.crc32(each.encode(errors="replace")) for each in forms if len(each) > 1]


def _under(data: Any, fields: Collection[str]) -> Iterator[Any]:
    """Yields the values of the named fields, at any depth. `a.b` is a field `b` directly inside `a`."""
    if "*" in fields:
        yield data
        return
    endings = tuple(f".{name}" for name in fields)
    longest, pending = max(map(len, endings), default=0), [("", data)]
    for path, value in pending:
        if path.endswith(endings):
            yield value
        elif isinstance(value, dict):
            # A dot inside a key must not pass for a step, since someone else may have chosen the key.
            steps = ((key if key in fields else key.replace(".", "\0"), item) for key, item in value.items())
            pending += ((f"{path[-longest:]}.{key}", item) for key, item in steps)
        elif isinstance(value, list):
            pending += ((path, item) for item in value)
