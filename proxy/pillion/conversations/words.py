"""The user's words in one conversation, kept so that one search tells whether a value occurs whole in them."""

from collections.abc import Iterable

from pillion.conversations.values import words_in

MAX_CHARACTERS = 64 * 1024


def _searchable(text: str) -> str:
    return f" {' '.join(words_in(text))} "


class UserWords:
    def __init__(self) -> None:
        self._messages: dict[str, str] = {}  # each with its searchable form, oldest first
        self._text = ""
        self.size = 0

    @property
    def messages(self) -> list[str]:
        return list(self._messages)

    def new_among(self, messages: Iterable[str]) -> list[str]:
        """Picks the messages that are not yet known, among the newest that fit. A chat resends its whole history."""
        fitting, room = [], MAX_CHARACTERS
        for message in reversed(list(messages)):
            if len(message) > MAX_CHARACTERS:  # cut at a space, or half a value would count as a whole one
                message = message[:MAX_CHARACTERS].rpartition(" ")[0]
            if (room := room - len(message)) < 0:
                break
            fitting.append(message)
        return [each for each in dict.fromkeys(reversed(fitting)) if each and each not in self._messages]

    def add(self, messages: Iterable[str]) -> None:
        """Adds messages, and forgets the oldest ones beyond the limit."""
        self._messages |= {message: _searchable(message) for message in messages}
        self.size = sum(map(len, self._messages))
        while self.size > MAX_CHARACTERS:
            del self._messages[oldest := next(iter(self._messages))]
            self.size -= len(oldest)
        self._text = "\n".join(reversed(self._messages.values()))  # a call usually follows from what was said last

    def contain(self, value: str) -> bool:

        return len(value) <= 2 * MAX_CHARACTERS and any(map(str.isalnum, value)) and _searchable(value) in self._text
