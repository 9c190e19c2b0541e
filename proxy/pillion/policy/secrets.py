"""Where a secret is kept. Files name secrets and never hold them, so a policy loads and is checked without any."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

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
