"""Checks a JWT against its issuer's keys, and finds the agent or the operator that its claims make it."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import quote

from pillion.core.refusal import Code, Refusal
from pillion.identity.key_sets import KeySets
from pillion.policy.issuers import Claims, Issuer, claim
from pillion.policy.policy import Policy
from pillion.policy.rules import Agent, TokenHolder
from pillion.policy.secrets import Secrets

_CLOCK_SKEW = 30  # for a token that is too new, never for one that is too old

H = TypeVar("H", bound=TokenHolder)


class _Verified(NamedTuple):
    issuer: Issuer
    key: dict[str, Any]
    claims: Claims


class Jwts:
    def __init__(self, policy: Policy, secrets: Secrets, key_sets: KeySets) -> None:
        import jwt  # it loads with the first rules that name an issuer

        self._jwt, self._policy, self._secrets, self._key_sets = jwt, policy, secrets, key_sets
        self._addressed = lru_cache(1024)(self._read_unchecked)
        self._verified = lru_cache(1024)(self._verify)

    def issuer_of(self, token: str) -> Issuer | None:
        """Returns the issuer that a token names, provided that the token is addressed to Pillion."""
        return self._addressed(token)[0]

    def is_from(self, token: str, issuer: str) -> bool:
        named = self.issuer_of(token)
        return bool(named and named.name == issuer)

    async def prepare(self, token: str) -> None:
        issuer, key_id = self._addressed(token)
        if issuer and not self._key_sets.of(issuer).named(key_id):
            await self._key_sets.refresh(issuer, self._secrets)

    async def refresh(self) -> None:
        for issuer in self._policy.issuers.values():
            await self._key_sets.refresh_if_due(issuer, self._secrets)

    def holder(self, token: str, holders: Mapping[str, H]) -> tuple[H | None, Claims | None]:
        if not self.issuer_of(token):
            return None, None
        issuer, claims = self.valid(token)
        fitting = [
            each for each in holders.values() if each.jwt and each.jwt.issuer == issuer.name and each.jwt.fits(claims)
        ]
        if len(fitting) > 1:
            raise Refusal(Code.UNKNOWN_AGENT, "This token's claims fit several entries of the rules. Report it.")
        return (as_claimed(fitting[0], claims) if fitting else None), claims

    def why_nobodys(self, token: str) -> str:
        """Says what to correct in a JWT that fits no agent. It is empty for any other token."""
        with suppress(self._jwt.PyJWTError, ValueError, RecursionError):
            named = self._jwt.decode(token, options={"verify_signature": False}).get("iss")
            if self.issuer_of(token):
                return "The token is valid, but its claims or the name given with it fit no agent's jwt."
            if wanted := [
                aud for each in self._policy.issuers.values() if each.issuer == named for aud in each.audience
            ]:
                return f"The token is for another audience: its aud must be {' or '.join(wanted)}."
            return "The token's issuer (iss) is not among the rules' issuers."
        return ""

    def claims_to_be_one_of(self, token: str, holders: Mapping[str, TokenHolder]) -> bool:
        if not (issuer := self.issuer_of(token)):
            return False
        claims = self._jwt.decode(token, options={"verify_signature": False})
        return any(each.jwt and each.jwt.issuer == issuer.name and each.jwt.fits(claims) for each in holders.values())

    def valid(self, token: str) -> tuple[Issuer, Claims]:
        """Returns the issuer and the claims of a token that is addressed to Pillion. Raises unless it is valid now."""
        issuer, key, claims = self._verified(token)
        if key not in self._key_sets.of(issuer).keys:  # withdrawn, or only published with other details
            self._verify(token)
            self._verified.cache_clear()
        if float(claims["exp"]) <= time.time():
            raise Refusal(Code.UNKNOWN_AGENT, "This token has expired. Get a new one.")
        return issuer, claims

    def _read_unchecked(self, token: str) -> tuple[Issuer | None, object]:
        with suppress(self._jwt.PyJWTError, ValueError, RecursionError):
            said = self._jwt.decode_complete(token, options={"verify_signature": False})
            audiences = given if isinstance(given := said["payload"].get("aud"), list) else [given]
            for issuer in self._policy.issuers.values():
                if issuer.issuer == said["payload"].get("iss") and any(each in audiences for each in issuer.audience):
                    return issuer, said["header"].get("kid")
        return None, None

    def _verify(self, token: str) -> _Verified:
        issuer, key_id = self._addressed(token)
        assert issuer
        known = self._key_sets.of(issuer)
        why = "its key is not known" + ", and Pillion cannot fetch its issuer's keys now" * known.is_failing
        algorithm = self._jwt.get_unverified_header(token).get("alg")
        for key in known.named(key_id):
            try:
                if algorithm not in issuer.algorithms or key.get("alg", algorithm) != algorithm:
                    raise self._jwt.InvalidAlgorithmError
                checks = {"issuer": issuer.issuer, "audience": issuer.audience, "leeway": _CLOCK_SKEW}
                public = self._jwt.PyJWK(key, algorithm)
                claims = self._jwt.decode(token, public, issuer.algorithms, {"require": ["exp", "sub"]}, **checks)  # type: ignore[arg-type]
                json.dumps(claims, ensure_ascii=False).encode()  # half a surrogate pair could not be audited
                return _Verified(issuer, key, claims)
            except (self._jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
                why = type(error).__name__
        raise Refusal(Code.UNKNOWN_AGENT, f"This token is not valid: {why}.")


def as_claimed(holder: H, claims: Claims) -> H | None:
    if not (mapping := holder.jwt) or not mapping.fits(claims):
        return None
    values = {key: getattr(holder, key) for key in type(holder).model_fields}
    values["roles"] = tuple(dict.fromkeys([*holder.roles, *mapping.roles_from(claims)]))
    if isinstance(holder, Agent):
        values["attributes"] = holder.attributes | mapping.attributes_from(claims)
    elif person := claim(claims, mapping.name_claim):
        values["name"] = f"{holder.name}:{quote(str(person), safe='@+')}"
    else:
        return None  # under any other name, one person could approve twice
    return cast(H, type(holder).model_construct(**values))
