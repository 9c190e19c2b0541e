"""Signs operators in: with a token, or through an OpenID provider's code flow with PKCE.

The browser keeps the state, the nonce and the verifier, and afterwards sends the ID token as its bearer token. So
Pillion keeps no session, and any sidecar of a fleet can answer.
"""

import base64
import hashlib
import secrets
from typing import Any
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pillion.admin.access import Denied, credentials_of, operator_of
from pillion.admin.context import Context
from pillion.admin.inputs import Input, from_body
from pillion.connectors import oauth
from pillion.core.call import AuditDraft
from pillion.core.refusal import Refusal
from pillion.pipeline import Pipeline
from pillion.policy.issuers import Issuer, SignIn
from pillion.policy.rules import Operator
from pillion.policy.secrets import secrets_in
from pillion.wire.errors import Unreadable
from pillion.wire.url import Url


class _Start(Input):
    provider: str


class _Finish(_Start):
    code: str
    verifier: str
    nonce: str


class SignInRoutes:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def with_a_token(self, request: Request) -> Response:
        operator = await operator_of(request, pipeline := self._context.current())
        return JSONResponse(await _signed_in(operator, pipeline))

    async def providers(self, _: Request) -> Response:
        return JSONResponse({"providers": list(_providers(self._context.current()))})

    async def start(self, request: Request) -> Response:
        pipeline = self._context.current()
        issuer, client = _provider(pipeline, (await from_body(_Start, request)).provider)
        kept = {name: secrets.token_urlsafe(32) for name in ("state", "nonce", "verifier")}
        challenge = base64.urlsafe_b64encode(hashlib.sha256(kept["verifier"].encode()).digest()).decode().rstrip("=")
        query = {
            "response_type": "code",
            "client_id": client.client_id,
            "scope": client.scope,
            "redirect_uri": _console(request, pipeline),
            "state": kept["state"],
            "nonce": kept["nonce"],
            "code_challenge": challenge,
            "code_challenge_method": "S256",
        }
        url = await _endpoint(pipeline, issuer, "authorization_endpoint")
        return JSONResponse(kept | {"url": f"{url}{'&' if url.query else '?'}{urlencode(query)}"})

    async def finish(self, request: Request) -> Response:
        pipeline, asked = self._context.current(), await from_body(_Finish, request)
        issuer, client = _provider(pipeline, asked.provider)
        form = {"grant_type": "authorization_code", "code": asked.code, "code_verifier": asked.verifier}
        form["redirect_uri"] = _console(request, pipeline)
        secret = next((pipeline.secrets.get(each, "") for each in secrets_in(client)), "")
        url, jwts = await _endpoint(pipeline, issuer, "token_endpoint"), pipeline.identities.jwts
        try:
            token = str(
                (await oauth.grant(pipeline.hub.forwarder, url, form, (client.client_id, secret))).get("id_token")
            )
            operator = await pipeline.identities.operator(credentials_of(request, token))
            if not (jwts and jwts.is_from(token, issuer.name) and jwts.valid(token)[1].get("nonce") == asked.nonce):
                raise oauth.ProviderError("it gave no ID token for this sign-in")
        except (oauth.ProviderError, Refusal) as error:
            raise Denied(502, "sign_in_failed", f"Signing in through {issuer.name} failed: {error}.") from None
        if not operator:
            raise Denied(
                403, "not_allowed", f"{issuer.name} knows you, but no operator's claims in the rules fit yours."
            )
        return JSONResponse(await _signed_in(operator, pipeline) | {"token": token})


async def _signed_in(operator: Operator, pipeline: Pipeline) -> dict[str, Any]:
    await pipeline.recorder.operator(operator.name, "sign in", AuditDraft(), allowed=True)
    return {"name": operator.name, "roles": operator.roles, "team": operator.team or None}


def _providers(pipeline: Pipeline) -> dict[str, tuple[Issuer, SignIn]]:
    named = {each.jwt.issuer for each in pipeline.policy.operators.values() if each.jwt}
    return {
        name: (each, each.sign_in) for name, each in pipeline.policy.issuers.items() if each.sign_in and name in named
    }


def _provider(pipeline: Pipeline, name: str) -> tuple[Issuer, SignIn]:
    if not (found := _providers(pipeline).get(name)):
        raise Denied(404, "not_found", "No issuer of that name has sign_in and an operator.")
    return found


def _console(request: Request, pipeline: Pipeline) -> str:
    return str(pipeline.policy.config.admin.public_url or request.base_url).rstrip("/") + "/"


async def _endpoint(pipeline: Pipeline, issuer: Issuer, name: str) -> Url:
    try:
        address = Url.parse(issuer.issuer.rstrip("/") + "/.well-known/openid-configuration")
        if (found := await oauth.document_at(pipeline.hub.forwarder, address)).get("issuer") != issuer.issuer:
            raise oauth.ProviderError("its discovery document names another issuer")
        return Url.parse(str(found.get(name)))
    except (oauth.ProviderError, Unreadable) as error:
        raise Denied(502, "sign_in_failed", f"{issuer.name} cannot be used: {error}.") from None
