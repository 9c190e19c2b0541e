import asyncio
import time

import jwt
import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.sidecar import PEOPLE, free_port, rule

KEYS = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("one", "two")}
ACCOUNT = "system:serviceaccount:shop:bot"


def token(key="one", kid=None, **changes):
    claims = {"iss": "https://cluster", "aud": ["pillion"], "sub": ACCOUNT, "exp": time.time() + 60} | changes
    return jwt.encode({name: value for name, value in claims.items() if value}, KEYS[key], "ES256", {"kid": kid or key})


def publish(bank, *names, **details):
    keys = [jwt.algorithms.ECAlgorithm.to_jwk(KEYS[name].public_key(), True) | {"kid": name} for name in names]
    bank.answers("/jwks", {"keys": [key | details for key in keys]})


@pytest.fixture
async def guarded(sidecar, shop, bank):
    publish(bank, "one")
    by_token = {
        "issuer": "cluster",
        "claims": {"sub": "system:serviceaccount:shop:*"},
        "attributes": {"team": "kubernetes.io/namespace", "desk": "https://corp.example/claims/desk"},
    }
    staff = {
        "issuer": "cluster",
        "claims": {"email_verified": "true"},
        "roles": {"groups": {"leads": "approver"}},
        "name_claim": "email",
    }
    rules = {
        "issuers": {"cluster": {"issuer": "https://cluster", "audience": "pillion", "jwks_url": bank.url("/jwks")}},
        "agents": {"pod": {"jwt": by_token, "roles": ["support"]}},
        "operators": {"staff": {"jwt": staff}},
        "passthrough": [{"host": shop.authority, "roles": "support"}],
    }
    pay = rule(shop.url("/pay"), "POST", when='agent.team == "shop" && agent.desk == 7', approval={"approvers": 2})
    await sidecar.start(rules, read=rule(shop.url("/"), "GET"), pay=pay)

    async def status(token):
        return (await sidecar.client("pod", token).get(shop.url("/"))).status_code

    return status


async def test_issuer_audience_expiry_algorithm_and_signature_are_enforced(guarded):
    claims = jwt.decode(token(), options={"verify_signature": False})
    wrong = [
        token(iss="https://other"),
        token(aud="other"),
        token(exp=time.time() - 1),
        token(exp=None),
        token(sub="someone"),
    ]
    wrong += [token(nbf=time.time() + 999), token("two", kid="one"), "a.b.c", token(sub=ACCOUNT + "\ud800")]
    wrong += [jwt.encode(claims, key, name, {"kid": "one"}) for key, name in ((None, "none"), ("k" * 32, "HS256"))]

    assert await guarded(token()) == 200
    assert [await guarded(each) for each in wrong] == [407] * len(wrong)


async def test_keys_are_cached_and_follow_a_rotation(guarded, bank):
    old = token()
    assert [await guarded(each) for each in (old, token(jti="2"))] == [200, 200] and len(bank.requests) == 1

    publish(bank, "two")

    assert (await guarded(token("two")), await guarded(old)) == (200, 407)


async def test_a_token_outlives_a_change_to_its_keys_details(guarded, bank):
    ours = token()
    await guarded(ours)

    publish(bank, "one", "two", use="sig")

    assert (await guarded(token("two")), await guarded(ours)) == (200, 200)


async def test_an_issuer_that_turns_pillion_away_is_named_as_the_cause(guarded, sidecar, shop, bank, caplog):
    await guarded(token())
    bank.answers("/jwks", {"keys": []}, status=403)

    refused = await sidecar.client("pod", token("two")).get(shop.url("/"))

    assert "cannot fetch its issuer's keys" in refused.text and await guarded(token()) == 200
    assert any(getattr(each, "cause", "").endswith("answered 403") for each in caplog.records)


async def test_an_operator_has_no_second_name_in_a_token_without_the_name_claim(guarded, sidecar):
    tokens = [token(sub="17", email=email, email_verified=True, groups=["leads"]) for email in ("a@corp.example", None)]

    answers = [await sidecar.operator.get("/tasks", headers={"authorization": f"Bearer {each}"}) for each in tokens]

    assert [each.status_code for each in answers] == [200, 401]


async def test_claims_give_attributes_roles_and_people(guarded, sidecar, shop):
    ours = token(**{"kubernetes.io": {"namespace": "shop"}, "https://corp.example/claims": {"desk": 7}})
    held = await sidecar.client("pod", ours).post(shop.url("/pay"), json={})
    route = f"/tasks/{held.json()['task_id']}"

    async def approve(email, groups):
        person = token(sub=email, email=email, email_verified=True, groups=groups)
        return (
            await sidecar.operator.post(route + "/approve", headers={"authorization": f"Bearer {person}"})
        ).status_code

    assert (await sidecar.client("pod", token()).post(shop.url("/pay"), json={})).json()["code"] == "bad_arguments"
    assert [
        await approve(f"{name}@corp.example", [group])
        for name, group in zip("abbc", ["interns", *["leads"] * 3], strict=True)
    ] == [403, 200, 409, 200]
    assert (await sidecar.client("pod", ours).get(sidecar.origin + route)).json()["state"] == "succeeded"
    assert (await sidecar.client("pod", token(sub=ACCOUNT + "2")).get(sidecar.origin + route)).status_code == 404
    assert (await sidecar.operator.get("/rules", headers={"authorization": f"Bearer {ours}"})).status_code == 401


async def test_an_open_tunnel_ends_with_its_token(guarded, sidecar, shop):
    await guarded(token())
    reader, writer = await asyncio.open_connection("127.0.0.1", sidecar.port)
    writer.write(
        f"CONNECT {shop.authority} HTTP/1.1\r\nProxy-Authorization: Bearer {token(exp=time.time() + 1)}\r\n\r\n".encode()
    )

    assert (await asyncio.wait_for(reader.read(), 10)).startswith(b"HTTP/1.1 200")
    writer.close()


async def test_a_tunnel_ends_with_its_token_though_the_agent_only_listens(guarded, sidecar):
    ends, rules = [], yaml.safe_load(sidecar.rules.read_text())
    async with await asyncio.start_server(lambda _, end: ends.append(end), "127.0.0.1", port := free_port()):
        await sidecar.reload(rules | {"passthrough": [{"host": f"127.0.0.1:{port}", "roles": "support"}]})
        reader, writer = await asyncio.open_connection("127.0.0.1", sidecar.port)
        brief = token(exp=time.time() + 2)
        writer.write(f"CONNECT 127.0.0.1:{port} HTTP/1.1\r\nProxy-Authorization: Bearer {brief}\r\n\r\n".encode())
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")

        writer.write_eof()

        try:
            assert await asyncio.wait_for(reader.read(), 10) == b""
        finally:
            writer.close(), ends[0].close()


@pytest.mark.parametrize(("source", "status"), [("127.0.0.0/8", 200), ("10.0.0.0/8", 407)])
async def test_allowed_sources_bound_where_a_token_works(sidecar, shop, source, status):
    (sidecar.rules.parent / "people.yaml").write_text(
        PEOPLE.replace("roles: [support],", f"roles: [support], allowed_sources: {source},")
    )
    agent = await sidecar.start(read=rule(shop.url("/"), "GET"))

    assert (await agent.get(shop.url("/"), headers={"x-forwarded-for": "10.0.0.1"})).status_code == status


async def test_a_scope_is_a_list_and_a_wrong_audience_is_named(sidecar, shop, bank):
    publish(bank, "one")
    issuers = {"cluster": {"issuer": "https://cluster", "audience": "pillion", "jwks_url": bank.url("/jwks")}}
    agents = {"pod": {"jwt": {"issuer": "cluster", "claims": {"scope": "orders.read"}}, "roles": ["support"]}}
    await sidecar.start({"issuers": issuers, "agents": agents}, read=rule(shop.url("/"), "GET"))

    async def answer(**claims):
        return await sidecar.client("pod", token(**claims)).get(shop.url("/"))

    assert (await answer(scope="openid orders.read")).status_code == 200
    assert (await answer(scope="openid orders.reader")).status_code == 407
    assert "its aud must be pillion" in (await answer(scope="orders.read", aud="other")).text
    assert bank.requests[0].headers["user-agent"] == "pillion"
