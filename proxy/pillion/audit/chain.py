"""Each record's hash covers the one before it; a signed checkpoint vouches for the chain up to one record."""

import base64
import hashlib
import json
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from pillion.audit.record import Record, timestamp
from pillion.storage.files import StoreError, write_atomically

_encode = json.JSONEncoder(separators=(",", ":"), default=repr, check_circular=False).encode


class Link(NamedTuple):
    seq: int
    hash: str

    def followed_by(self, record: Record) -> "Link":
        # Format 1 lacked the last two fields, so they are hashed only where one of them is set.
        seq, fields = self.seq + 1, record[:-2] if record[-2:] == (None, None) else record
        return Link(seq, hashlib.sha256(_encode([self.hash, seq, *fields]).encode()).hexdigest())


GENESIS = Link(0, "0" * 64)


class CheckpointKind(StrEnum):
    HEAD = "head"  # the chain had reached this record
    DROPPED = "dropped"  # retention removed everything up to this record


class Checkpoint(NamedTuple):
    kind: str
    seq: int
    hash: str
    time: str
    signature: str = ""

    @classmethod
    def signed(cls, kind: CheckpointKind, link: Link, key: Ed25519PrivateKey) -> "Checkpoint":
        checkpoint = cls(kind.value, *link, timestamp())
        return checkpoint._replace(signature=base64.b64encode(key.sign(checkpoint._message())).decode())

    def is_signed_by(self, key: Ed25519PublicKey) -> bool:
        try:
            key.verify(base64.b64decode(self.signature), self._message())
        except (InvalidSignature, ValueError, TypeError):
            return False
        return True

    def _message(self) -> bytes:
        return f"pillion checkpoint 1\n{self.kind}\n{self.seq}\n{self.hash}\n{self.time}".encode()


def public_key_path(data: Path) -> Path:
    return data / "keys" / "audit.pub"


def open_signing_key(data: Path) -> Ed25519PrivateKey:
    path, pem = data / "keys" / "audit.key", serialization.Encoding.PEM
    if not path.exists():
        new = Ed25519PrivateKey.generate()
        public = new.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        write_atomically(public_key_path(data), public)
        write_atomically(path, new.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise StoreError(f"{path} is not an Ed25519 private key; restore it from a backup")
    return key


def read_public_key(path: Path) -> Ed25519PublicKey:
    try:
        key = serialization.load_pem_public_key(path.read_bytes())
    except ValueError:
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise StoreError(f"{path} is not an Ed25519 public key in PEM form")
    return key
