"""Tokens: a value encrypted deterministically (AES-SIV), so one value has one token and nothing need be stored."""

import base64
import re

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from pillion.masking.spans import Hit, label_of

# The key's id and the ciphertext, in lower-case base 32: nothing in it needs escaping in any format.
TOKEN = re.compile(r"tok_(\w{1,64}?)_([a-z2-7]{34,})")


class UnknownToken(Exception):
    pass


class Tokens:
    def __init__(self, key_id: bytes, key: bytes) -> None:
        self._key_id = key_id
        self._cipher = AESSIV(key)

    def token_for(self, kind: str, value: str) -> str:
        if TOKEN.fullmatch(value):
            return value
        label = label_of(kind)
        sealed = self._key_id + self._cipher.encrypt(value.encode(errors="surrogatepass"), [label.encode()])
        return f"tok_{label}_{base64.b32encode(sealed).decode().rstrip('=').lower()}"

    def value_of(self, token: str) -> str:
        label, _, text = token.removeprefix("tok_").rpartition("_")
        try:
            sealed = base64.b32decode(text + "=" * (-len(text) % 8), casefold=True)
            value = self._cipher.decrypt(sealed[len(self._key_id) :], [label.encode()]).decode(errors="surrogatepass")
        except (ValueError, InvalidTag):
            raise UnknownToken from None
        if self.token_for(label, value) != token:  # one spelling only, or the retry guard could be fooled
            raise UnknownToken
        return value


def find_tokens(text: str) -> list[Hit]:
    return [(*token.span(), token[1]) for token in TOKEN.finditer(text)] if "tok_" in text else []
