"""Tokens: a value encrypted deterministically (AES-SIV), so one value has one token and nothing need be stored."""

import base64
import re
from collections.abc import Mapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from pillion.masking.spans import Hit, label_of

# The key's id and the ciphertext, in lower-case base 32: nothing in it needs escaping in any format.
TOKEN = re.compile(r"tok_(\w{1,64}?)_([a-z2-7]{34,})")


class UnknownToken(Exception):
    pass


class Tokens:
    def __init__(self, keys: Mapping[bytes, bytes]) -> None:
        self.use(keys)

    def use(self, keys: Mapping[bytes, bytes]) -> None:
        """Sets the keys, by their ids. The first one makes new tokens."""
        self.newest_key = next(iter(keys), b"")
        self._ciphers = {key_id: AESSIV(key) for key_id, key in keys.items()}

    def token_for(self, kind: str, value: str) -> str:
        return value if TOKEN.fullmatch(value) else self._token(next(iter(self._ciphers)), label_of(kind), value)

    def value_of(self, token: str) -> str:
        label, _, text = token.removeprefix("tok_").rpartition("_")
        try:
            sealed = base64.b32decode(text + "=" * (-len(text) % 8), casefold=True)
            key_id = next(each for each in self._ciphers if sealed.startswith(each))
            value = (
                self._ciphers[key_id].decrypt(sealed[len(key_id) :], [label.encode()]).decode(errors="surrogatepass")
            )
        except (ValueError, InvalidTag, StopIteration):
            raise UnknownToken from None
        if self._token(key_id, label, value) != token:  # one spelling only, or the retry guard could be fooled
            raise UnknownToken
        return value

    def _token(self, key_id: bytes, label: str, value: str) -> str:
        sealed = key_id + self._ciphers[key_id].encrypt(value.encode(errors="surrogatepass"), [label.encode()])
        return f"tok_{label}_{base64.b32encode(sealed).decode().rstrip('=').lower()}"


def find_tokens(text: str) -> list[Hit]:
    return [(*token.span(), token[1]) for token in TOKEN.finditer(text)] if "tok_" in text else []
