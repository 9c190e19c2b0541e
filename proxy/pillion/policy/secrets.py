"""Where a secret is kept. Files name secrets and never hold them, so a policy loads and is checked without any."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import model_validator

from pillion.policy.schema import FilePath, Model, matching

Variable = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "the name of an environment variable, with no $")]
HeaderName = Annotated[str, matching(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", "a header's name")]


class MissingSecret(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Secret:
    env: str | None = None
    file: Path | None = None

    @classmethod
    def named(cls, env: str | None, file: Path | None) -> Self | None:
        return cls(env, file) if env or file else None

    @property
    def source(self) -> str:
        """Is the same for every way of naming one secret."""
        return self.env or os.path.realpath(self.file or "")

    def read(self) -> str:
        try:
            value = self.file.read_text("utf-8-sig") if self.file else os.environ.get(self.env or "", "")
        except (OSError, UnicodeError) as error:
            raise MissingSecret(f"{self} cannot be read ({getattr(error, 'strerror', 'not UTF-8')})") from None
        if not value.strip():
            raise MissingSecret(f"{self} is empty" if self.file else f"{self} is not set")
        return value.strip()

    def __str__(self) -> str:
        return f"the file {self.file}" if self.file else f"the variable {self.env}"


Secrets = Mapping[Secret, str]


def at_most_one(model: Model, *keys: str, required: bool = False) -> None:
    given = [key for key in keys if getattr(model, key) is not None]
    if len(given) > 1 or (required and not given):
        raise ValueError(f"takes {'exactly' if required else 'only'} one of {', '.join(keys)}")


class HeaderValue(Model):
    value_env: Variable | None = None
    value_file: FilePath | None = None
    prefix: Annotated[str, matching(r"[ -~]*", "plain text")] = ""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        at_most_one(self, "value_env", "value_file", required=True)
        return self

    @property
    def secret(self) -> Secret:
        return Secret(self.value_env, self.value_file)


def secret_of(model: Model, name: str) -> Secret:
    """Returns the secret that `name_env` or `name_file` names."""
    at_most_one(model, f"{name}_env", f"{name}_file", required=True)
    return Secret(getattr(model, f"{name}_env"), getattr(model, f"{name}_file"))


def secrets_in(value: Any) -> Iterator[Secret]:
    """Yields the secrets that are named anywhere in a part of a file."""
    if isinstance(value, Model):
        for key in type(value).model_fields:
            name = key.removesuffix("_env")
            if name != key and getattr(value, name, None) is None:
                is_left_out = not (getattr(value, key) or getattr(value, f"{name}_file"))
                if not (is_left_out and name in value.optional_secrets):
                    yield secret_of(value, name)
            yield from secrets_in(getattr(value, key))
    for item in value.values() if isinstance(value, dict) else ():
        yield from secrets_in(item)


class Signed(Model):
    """Something that Pillion sends with a signature."""

    secret_env: Variable | None = None
    secret_file: FilePath | None = None

    @model_validator(mode="after")
    def _has_a_secret(self) -> Self:
        secret_of(self, "secret")
        return self

    @property
    def signing_key(self) -> Secret:
        return secret_of(self, "secret")
