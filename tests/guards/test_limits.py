import asyncio
import time

import pytest

from pillion.policy.capability import Limit
from pillion.stages.rates import Rates
from tests.support.sidecar import eventually, free_port, rule

SLOW = {"qps": 0.01, "burst": 3}


async def test_a_burst_is_per_agent_and_survives_a_reload(sidecar, shop):
    limited = rule(shop.url("/"), limit=SLOW, roles=["support", "sales"])
    agent = await sidecar.start(read=limited)

    answers = await asyncio.gather(*(agent.get(shop.url("/")) for _ in range(10)))
    await sidecar.reload(read=limited, more=rule(shop.url("/more")))
    late = await agent.get(shop.url("/"))

    assert sorted(answer.status_code for answer in answers) == [200] * 3 + [429] * 7
    assert (late.json()["code"], late.json()["retryable"]) == ("rate_limited", True)
    assert int(late.headers["retry-after"]) > 60
    assert late.headers["x-should-retry"] == "false"
    assert (await sidecar.client("other").get(shop.url("/"))).status_code == 200


async def test_an_agents_own_cap_spans_its_capabilities(sidecar, shop, monkeypatch):
    monkeypatch.setenv("CAPPED", "capped-token")
    agents = {"capped": {"token_env": "CAPPED", "roles": ["support"], "limit": SLOW}}
    await sidecar.start({"agents": agents}, a=rule(shop.url("/a")), b=rule(shop.url("/b")))
    agent = sidecar.client("capped", "capped-token")

    assert [(await agent.get(shop.url(f"/{path}"))).status_code for path in "abab"] == [200, 200, 200, 429]


async def test_calls_past_max_pending_are_refused_at_once(sidecar, shop):
    sidecar.configure(max_pending_requests=2)
    agent = await sidecar.start(read=rule(shop.url("/")))
    shop.stalls("/")
    waiting = asyncio.gather(agent.get(shop.url("/")), agent.get(shop.url("/")))
    await eventually(lambda: len(shop.requests) == 2)

    assert (await agent.get(shop.url("/"))).json()["code"] == "overloaded"
    shop.released.set()
    await waiting
    assert (await agent.get(shop.url("/"))).is_success


async def test_the_same_failing_call_is_stopped_and_no_other(agent, shop):
    shop.answers("/gone", status=404)

    assert [(await agent.get(shop.url("/gone"))).status_code for _ in range(6)] == [404] * 5 + [429]
    assert (await agent.get(shop.url("/gone?page=2"))).status_code == 404


async def test_a_timeout_names_its_key_and_a_refused_connection_may_be_retried(sidecar, shop):
    nowhere = f"http://127.0.0.1:{free_port()}/"
    agent = await sidecar.start(slow=rule(shop.url("/"), timeout={"read": "50ms"}), down=rule(nowhere))
    shop.stalls("/")

    slow, down = (await agent.get(shop.url("/"))).json(), (await agent.get(nowhere)).json()

    assert (slow["code"], slow["retryable"], "timeout.read" in slow["detail"]) == ("upstream_timeout", True, True)
    assert (down["code"], down["retryable"]) == ("upstream_failed", True)


@pytest.mark.parametrize(
    ("qps", "burst", "window"), [(20, 40, (40, 2)), (0.5, None, (1, 2)), (20, 30, (40, 2)), (20, 5, (20, 1))]
)
def test_a_window_keeps_the_long_run_rate(qps, burst, window):
    assert Limit.model_validate({"qps": qps, **({"burst": burst} if burst else {})}).window == window


async def test_a_long_prompt_that_keeps_failing_is_stopped_too(sidecar, shop):
    agent = await sidecar.start(chat=rule(shop.url("/"), effect="read"))
    shop.answers("/", status=500)

    assert [(await agent.post(shop.url("/"), content="x" * 70_000)).status_code for _ in range(6)][-1] == 429


async def test_a_rate_takes_no_notice_of_the_clock_being_set(monkeypatch):
    rates, set_forward = Rates(), time.time() + 3600
    assert await rates.spend("bot", 1, 60)

    monkeypatch.setattr(time, "time", lambda: set_forward)

    assert not await rates.spend("bot", 1, 60)
    assert await rates.window("bot", 1, 60) == (pytest.approx(set_forward, abs=1), 1)
