"""The data key, and what is derived from it: fingerprints, and encryption for what must be kept whole."""

import base64
import hashlib
import hmac
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from pillion.masking.tokens import Tokens
from pillion.storage.files import StoreError, write_atomically

_FORMAT = 1
_ID_BYTES, _NONCE_BYTES = 4, 12


def local_secret(data: Path) -> bytes:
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
        return base64.b64decode(stored["keys"][0], validate=True)
    except (ValueError, LookupError, TypeError):
        raise StoreError(f"{path} is damaged; restore it from a backup") from None


def shared_secrets(text: str, source: str) -> list[bytes]:
    with suppress(ValueError):
        secrets = [base64.urlsafe_b64decode(each) for each in text.replace(",", " ").split()]
        if {len(each) for each in secrets} == {32}:
            return secrets
    raise StoreError(f"{source} must hold keys of 32 bytes in base64; make one with: openssl rand -base64 32")


def _derive(secret: bytes, purpose: str, length: int = 32) -> bytes:
    return HKDF(SHA256(), length, salt=None, info=f"pillion {purpose}".encode()).derive(secret)


class DataKey:
    """The first secret makes what is new. The others still recognise and open what they made."""

    def __init__(self, secrets: Sequence[bytes]) -> None:
        self.tokens = Tokens({})
        self.rotate(secrets)

    @classmethod
    def ephemeral(cls) -> Self:
        return cls([os.urandom(32)])

    def rotate(self, secrets: Sequence[bytes]) -> None:
        by_id = {_derive(secret, "id", _ID_BYTES): secret for secret in secrets}
        self._ciphers = {key_id: AESGCM(_derive(secret, "seal")) for key_id, secret in by_id.items()}
        self._digest_keys = [_derive(secret, "digest") for secret in by_id.values()]
        self.tokens.use({key_id: _derive(secret, "tokens", 64) for key_id, secret in by_id.items()})

    def digest(self, *parts: bytes) -> str:
        return self.digests(*parts)[0]

    def digests(self, *parts: bytes) -> list[str]:
        keyed = [hmac.new(key, digestmod=hashlib.sha256) for key in self._digest_keys]
        for each, part in product(keyed, parts):
            each.update(len(part).to_bytes(8))
            each.update(part)
        return [each.hexdigest() for each in keyed]

    def seal(self, plain: bytes, owner: str) -> bytes:
        """Encrypts a value, as key id, nonce and ciphertext.

        `owner` is authenticated, so a ciphertext cannot be moved to another row.
        """
        (key_id, cipher), nonce = next(iter(self._ciphers.items())), os.urandom(_NONCE_BYTES)
        return key_id + nonce + cipher.encrypt(nonce, plain, owner.encode())

    def unseal(self, sealed: bytes, owner: str) -> bytes:
        if not (cipher := self._ciphers.get(sealed[:_ID_BYTES])):
            raise StoreError("a stored call was encrypted with another key")
        rest = sealed[_ID_BYTES:]
        try:
            return cipher.decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], owner.encode())
        except (InvalidTag, ValueError):
            raise StoreError("a stored call is damaged") from None
