"""Who may vouch for agents and operators with a JWT, and how its claims are read."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from pillion.policy.capability import Roles
from pillion.policy.connectors import AnyUrl
from pillion.policy.match import Globs
from pillion.policy.schema import Duration, FilePath, Model, Name, NamedEntry, OneOrMore
from pillion.policy.secrets import HeaderName, HeaderValue, Variable, at_most_one

Claims = Mapping[str, Any]
Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


class SignIn(Model):
    """The console as a client of an OpenID provider."""

    optional_secrets = frozenset({"client_secret"})

    client_id: str
    client_secret_env: Variable | None = None
    client_secret_file: FilePath | None = None
    scope: str = "openid email profile"


class Issuer(NamedEntry):
    issuer: str
    audience: OneOrMore[str]
    jwks_url: AnyUrl | None = None
    jwks_file: FilePath | None = None
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    algorithms: OneOrMore[Algorithm] = ("RS256", "ES256")
    refresh: Duration = 300
    sign_in: SignIn | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        at_most_one(self, "jwks_url", "jwks_file", required=True)
        if self.sign_in and self.sign_in.client_id not in self.audience:
            raise ValueError("needs sign_in's client_id in its audience, since an ID token is addressed to that")
        return self


class JwtHolder(Model):
    issuer: Name
    claims: Annotated[dict[str, Globs], Field(min_length=1)]
    roles: dict[str, dict[str, Roles]] = Field(default_factory=dict)  # by claim, then by its value
    attributes: dict[Name, str] = Field(default_factory=dict)
    name_claim: str = "sub"

    def fits(self, claims: Claims) -> bool:
        return all(
            any(glob.values(value) is not None for glob in globs for value in _values_of(claims, path))
            for path, globs in self.claims.items()
        )

    def roles_from(self, claims: Claims) -> list[str]:
        return [
            role for path, by in self.roles.items() for value in _values_of(claims, path) for role in by.get(value, ())
        ]

    def attributes_from(self, claims: Claims) -> dict[str, Any]:
        found = {name: claim(claims, path) for name, path in self.attributes.items()}
        return {
            name: value for name, value in found.items() if all(isinstance(each, str | int) for each in _listed(value))
        }

    @property
    def possible_roles(self) -> list[str]:
        return [role for by in self.roles.values() for roles in by.values() for role in roles]


def claim(claims: Any, path: str) -> Any:
    """Looks up a claim by its name, or a nested one by names joined with /."""
    if not isinstance(claims, Mapping) or path in claims:
        return claims.get(path) if isinstance(claims, Mapping) else None
    outer = max((name for name in claims if path.startswith(f"{name}/")), key=len, default=None)  # it may be a URL
    return None if outer is None else claim(claims[outer], path[len(outer) + 1 :])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _values_of(claims: Claims, path: str) -> list[str]:
    """Lists a claim's values. Only scopes are also split at spaces (RFC 8693 §4.2), since a name may hold one."""
    texts = list(_texts(claim(claims, path)))
    return [*texts, *" ".join(texts).split()] if path in ("scope", "scp") else texts


def _texts(value: Any) -> Iterator[str]:
    return (
        str(each).lower() if isinstance(each, bool) else str(each)
        for each in _listed(value)
        if isinstance(each, str | int)
    )
