import hashlib

import pytest

from tests.support.sidecar import eventually, rule


@pytest.mark.parametrize(("name", "token"), [(None, None), ("bot", "wrong"), ("other", "token-of-bot"), ("lead", None)])
async def test_a_caller_without_its_own_token_is_nobody(agent, sidecar, shop, name, token):
    answer = await sidecar.client(name, token).get(shop.url("/"))

    assert (answer.status_code, answer.json()["code"]) == (407, "unknown_agent")
    assert not shop.requests


async def test_the_default_agent_is_for_callers_with_no_credentials_only(sidecar, shop):
    sidecar.configure(default_agent="bot")
    await sidecar.start(read=rule(shop.url("/")))

    assert (await sidecar.client(None).get(shop.url("/"))).status_code == 200
    assert (await sidecar.client("bot", "wrong").get(shop.url("/"))).status_code == 407


async def test_a_token_may_be_a_digest_or_a_file_that_rotates(sidecar, shop):
    (sidecar.folder / "token").write_text("\ufefffirst\r\n")
    agents = {
        "hashed": {"token_sha256": hashlib.sha256(b"plain").hexdigest(), "roles": ["support"]},
        "filed": {"token_file": "token", "roles": ["support"]},
    }
    await sidecar.start({"agents": agents}, read=rule(shop.url("/")))
    first, second = sidecar.client("filed", "first"), sidecar.client("filed", "second")
    assert (await sidecar.client("hashed", "plain").get(shop.url("/"))).is_success
    assert (await first.get(shop.url("/"))).is_success

    async def rotated():
        return (await second.get(shop.url("/"))).is_success

    (sidecar.folder / "token").write_text("second")
    await eventually(rotated)
    assert (await first.get(shop.url("/"))).status_code == 407
