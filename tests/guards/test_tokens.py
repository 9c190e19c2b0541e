import pytest

from tests.support.sidecar import rule

CUSTOMER = {"name": 'O\'Hara, "Jo" & Co', "phone": "13800138000", "email": "nia@mail.example"}


@pytest.fixture
async def tokens(sidecar, shop):
    agent = await sidecar.start(
        read=rule(shop.url("/customer"), mask={"response": ["phone", "email"], "fields": ["name"], "style": "token"}),
        sms=rule(shop.url("/sms/**"), unmask=["phone", "name"], approval="none"),
        search=rule(shop.url("/search")),
    )
    shop.answers("/customer", CUSTOMER)
    return (await agent.get(shop.url("/customer"))).json()


async def test_a_token_is_stable_across_a_restart(tokens, sidecar, shop):
    await sidecar.stop()
    agent = await sidecar.start()

    assert (await agent.get(shop.url("/customer"))).json() == tokens
    assert tokens["phone"].startswith("tok_phone_")


async def test_a_token_is_turned_back_where_the_rule_says_and_its_echo_is_a_token_again(tokens, sidecar, shop):
    phone, name = tokens["phone"], tokens["name"]
    shop.answers("/sms/13800138000", {"to": "+86 138-0013-8000", "for": CUSTOMER["name"], "from": "13900139000"})

    for _ in "sent", "replayed":
        answer = await sidecar.agent.post(shop.url(f"/sms/{phone}"), json={"text": f"Dear {name}"})
        assert answer.json() == {"to": phone, "for": name, "from": "13900139000"}

    assert shop.received("/sms/13800138000") == [{"text": f"Dear {CUSTOMER['name']}"}]
    assert b"13800138000" not in sidecar.stored_bytes()


async def test_a_token_is_only_a_token_anywhere_else(tokens, sidecar, shop):
    await sidecar.agent.get(shop.url("/search"), params={"q": tokens["phone"]})
    await sidecar.agent.get(shop.url("/sms/"), params={"q": tokens["email"]})

    assert [seen.target.partition("q=")[2] for seen in shop.requests[1:]] == [tokens["phone"], tokens["email"]]


async def test_a_forged_token_is_refused(tokens, sidecar, shop):
    for forged in tokens["phone"][:-9] + "a" * 9, tokens["email"].replace("email", "phone"):
        assert (await sidecar.agent.post(shop.url("/sms/"), json={"to": forged})).json()["code"] == "bad_arguments"
    assert len(shop.requests) == 1
