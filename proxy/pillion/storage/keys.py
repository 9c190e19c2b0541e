"""The data key, and what is derived from it: fingerprints, and encryption for what must be kept whole."""

import base64
import hashlib
import hmac
import json
import os
from functools import cached_property
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from pillion.masking.tokens import Tokens
from pillion.storage.files import StoreError, write_atomically

_FORMAT = 1
_NONCE_BYTES = 12


class DataKey:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self.id = self.derive("id")[:4]
        self._cipher = AESGCM(self.derive("seal"))
        self._digest_key = self.derive("digest")

    @classmethod
    def ephemeral(cls) -> Self:
        return cls(os.urandom(32))

    @classmethod
    def open(cls, data: Path) -> Self:
        path = data / "keys" / "data.key"
        if not path.exists():
            if (data / "tasks.db").exists():  # with a new key, no earlier write would be recognised
                raise StoreError(f"{path} is missing, and tasks.db cannot be read without it; restore the key")
            content = {"version": _FORMAT, "keys": [base64.b64encode(os.urandom(32)).decode()]}
            write_atomically(path, json.dumps(content).encode())
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] != _FORMAT:
                raise StoreError(f"{path} was written by a newer Pillion; upgrade")
            return cls(base64.b64decode(stored["keys"][0], validate=True))
        except (ValueError, LookupError, TypeError):
            raise StoreError(f"{path} is damaged; restore it from a backup") from None

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self.id, self.derive("tokens", 64))

    def derive(self, purpose: str, length: int = 32) -> bytes:
        return HKDF(SHA256(), length, salt=None, info=f"pillion {purpose}".encode()).derive(self._secret)

    def digest(self, *parts: bytes) -> str:
        keyed = hmac.new(self._digest_key, digestmod=hashlib.sha256)
        for part in parts:
            keyed.update(len(part).to_bytes(8))
            keyed.update(part)
        return keyed.hexdigest()

    def seal(self, plain: bytes, owner: str) -> bytes:
        """Key id, nonce, ciphertext. `owner` is authenticated, so a ciphertext cannot be moved to another row."""
        nonce = os.urandom(_NONCE_BYTES)
        return self.id + nonce + self._cipher.encrypt(nonce, plain, owner.encode())

    def unseal(self, sealed: bytes, owner: str) -> bytes:
        if not sealed.startswith(self.id):
            raise StoreError("a stored call was encrypted with another key")
        rest = sealed[len(self.id) :]
        try:
            return self._cipher.decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], owner.encode())
        except (InvalidTag, ValueError):
            raise StoreError("a stored call is damaged") from None
