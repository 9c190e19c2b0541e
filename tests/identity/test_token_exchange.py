import asyncio
import time
from urllib.parse import parse_qsl

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.sidecar import code_of, rule, served

KEY = ec.generate_private_key(ec.SECP256R1())


def as_user(name, **claims):
    claims = {"iss": "https://login", "aud": "pillion", "sub": name, "exp": time.time() + 600} | claims
    return {"pillion-user-token": jwt.encode(claims, KEY, "ES256")}


@pytest.fixture
async def asked(sidecar, shop, bank):
    """The forms that the token endpoint has been sent."""
    forms = []

    async def exchange(request):
        forms.append(
            form := dict(
                parse_qsl(
                    (next(each for each in reversed(bank.requests) if each.headers is request.headers)).body.decode()
                )
            )
        )
        user = jwt.decode(form["subject_token"], options={"verify_signature": False})["sub"]
        return (
            web.json_response({"error": "invalid_grant"}, status=400)
            if user == "eve"
            else web.json_response({"access_token": f"upstream-token-of-{user}"})
        )

    async def echo(request):
        return web.json_response(
            {"user": request.headers["authorization"][-3:], "echo": request.headers["authorization"]}
        )

    bank.on("/token", exchange)
    bank.answers("/jwks", {"keys": [jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), True)]})
    shop.on("/me", echo)
    client = {
        "token_url": bank.url("/token"),
        "client_id": "pillion",
        "client_secret_env": "SHOP_KEY",
        "audience": "shop",
    }
    sidecar.configure(connectors={"api": {"type": "http", "base_url": shop.origin, "exchange": client}})
    sidecar.let_bot_assert("asserts: [user], user: {issuer: login}")
    issuers = {"login": {"issuer": "https://login", "audience": "pillion", "jwks_url": bank.url("/jwks")}}
    await sidecar.start(
        {"issuers": issuers}, proxied=rule(shop.url("/**"), exchange=client), me=served("api", request={"path": "/me"})
    )
    return forms


@pytest.mark.parametrize("route", ["proxy", "connector"])
async def test_each_user_acts_with_a_token_of_their_own(sidecar, shop, asked, route):
    def call(headers):
        return (
            sidecar.agent.get(shop.url("/me"), headers=headers) if route == "proxy" else sidecar.invoke("me", headers)
        )

    users = {name: as_user(name) for name in ("ann", "bob")}
    answers = await asyncio.gather(*(call(users[name]) for name in [*users] * 10))

    assert [each.json().get("result", each.json())["user"] for each in answers] == [*users] * 10
    assert not any("upstream-token" in each.text for each in answers)
    assert [(each["grant_type"], each["audience"]) for each in asked] == [
        ("urn:ietf:params:oauth:grant-type:token-exchange", "shop")
    ] * 2
    assert [code_of(await call(each)) for each in ({}, {"pillion-user": "ann"}, as_user("eve"))] == ["not_allowed"] * 3
    assert len(shop.requests) == 20


async def test_a_held_write_is_sent_as_its_user_whose_token_is_stored_encrypted(sidecar, shop, asked):
    await sidecar.agent.post(shop.url("/me"), headers=(ann := as_user("ann")))
    await sidecar.approve_all()
    assert shop.requests[0].headers["authorization"] == "Bearer upstream-token-of-ann"
    assert ann["pillion-user-token"].encode() not in sidecar.stored_bytes()


async def test_a_token_endpoint_that_throttles_is_left_alone_and_its_error_is_shown(sidecar, shop, bank, asked):
    bank.answers("/token", {"error": "invalid_client"}, status=401)
    assert "invalid_client" in (await sidecar.invoke("me", as_user("ann"))).text
    bank.answers("/token", status=429, headers={"retry-after": "30"})
    answers = [await sidecar.invoke("me", as_user(f"user{n}")) for n in range(5)]
    assert sum(each.target == "/token" for each in bank.requests) == 2
    assert 20 < int(answers[-1].headers["retry-after"]) <= 30
