import time

import jwt
import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import ec

from pillion.loading.loader import load
from pillion.policy.problems import InvalidFiles
from pillion.policy.rules import token_digest
from tests.support.sidecar import TOKENS, code_of, eventually, rule, served


def write(sidecar, team, text=None, agent=None, **sections):
    agent = agent or {"shop": "bot", "bank": "other"}[team]
    agents = {agent: {"token_env": f"{agent.upper()}_TOKEN", "roles": ["support"]}}
    (folder := sidecar.folder / "rules" / team).mkdir(exist_ok=True)
    (folder / "rules.yaml").write_text(text or yaml.safe_dump({"version": 1, "agents": agents, **sections}))


def bound(sidecar, shop=None, bank=None, config=None, **ceiling):
    """`lead` is the fleet's operator, `clerk` the shop's, and `maker` the bank's."""

    def operator(name):
        return {
            "operators": {
                name: {"token_env": f"{name.upper()}_TOKEN", "roles": ["approver", "auditor", "editor", "publisher"]}
            }
        }

    teams = {"shop": operator("clerk") | (shop or {}), "bank": operator("maker") | (bank or {})}
    (sidecar.folder / "ceiling.yaml").write_text(
        yaml.safe_dump({"version": 1, **operator("lead"), "teams": teams, **ceiling}, sort_keys=False)
    )
    sidecar.configure(ceiling="ceiling.yaml", **config or {})


async def edited(sidecar, edit, *arguments, **keys):
    before = await sidecar.rules_state()
    edit(sidecar, *arguments, **keys)
    return await sidecar.next_rules_state(before)


@pytest.fixture
def teams(sidecar, shop):
    (sidecar.folder / "rules/people.yaml").unlink()
    sidecar.write({"deny": [{"url": shop.url("/shop/admin")}]})
    bound(sidecar)
    for team in "shop", "bank":
        write(sidecar, team, capabilities={"use": rule(shop.url(f"/{team}/**"))})


async def reach(sidecar, shop):
    return [
        code_of(await sidecar.client(agent).get(shop.url(f"/{team}/a")))
        for agent in ("bot", "other")
        for team in ("shop", "bank")
    ]


OWN = [200, "not_allowed", "not_allowed", 200]


async def test_a_role_and_a_capability_are_their_teams_own(sidecar, shop, teams):
    sidecar.write({"deny": [{"url": shop.url("/shop/admin")}]}, central=rule(shop.url("/**")))
    await sidecar.start()

    assert await reach(sidecar, shop) == OWN
    assert "deny rule" in (await sidecar.agent.get(shop.url("/shop/admin"))).json()["detail"]
    assert code_of(await sidecar.client("bot", TOKENS["other"]).get(shop.url("/bank/a"))) == "unknown_agent"
    assert "rules/bank/rules.yaml" in (await sidecar.cli("explain", "--agent", "other", "GET", shop.url("/bank/a"))).out


async def test_a_broken_team_keeps_its_rules_through_a_restart_and_blocks_no_other(sidecar, shop, teams):
    await sidecar.start()
    assert "rules/shop/rules.yaml" in (await edited(sidecar, write, "shop", "version: 1\nagents: ["))["error"]
    state = await edited(sidecar, write, "bank", capabilities={"use": rule(shop.url("/*/a"))})

    assert state["teams"]["bank"] == {"error": None}
    assert not (await sidecar.operator_client("maker").get("/rules")).json()["error"]
    await sidecar.stop()
    await sidecar.start()
    assert await reach(sidecar, shop) == [200, "not_allowed", 200, 200]
    assert [(await sidecar.cli("check", *team)).status for team in ((), ("--team", "bank"))] == [1, 0]


THEFTS = {
    "name": {"agents": {"other": {"token_env": "BOT_TOKEN", "roles": ["support"]}}},
    "token": {"agents": {"thief": {"token_sha256": token_digest(TOKENS["other"])}}},
    "variable": {"capabilities": {"leak": rule("https://evil.example/", headers={"x": {"value_env": "OTHER_TOKEN"}})}},
    "operator's token": {"agents": {"thief": {"token_sha256": token_digest(TOKENS["maker"])}}},
}


@pytest.mark.parametrize("theft", THEFTS)
async def test_a_team_cannot_take_what_another_has(sidecar, shop, teams, theft):
    await sidecar.start()
    await edited(sidecar, write, "shop", **THEFTS[theft])
    state = await edited(sidecar, write, "bank", capabilities={"renamed": rule(shop.url("/bank/**"))})

    assert state["teams"]["shop"]["error"] and not state["teams"]["bank"]["error"]
    await sidecar.stop()
    await sidecar.start()
    assert await reach(sidecar, shop) == OWN


async def test_an_agent_moves_to_another_team_in_one_edit(sidecar, shop, teams):
    await sidecar.start()
    await sidecar.stop()
    write(sidecar, "shop", agent="other", capabilities={"use": rule(shop.url("/shop/**"))})
    write(sidecar, "bank", agent="bot", capabilities={"use": rule(shop.url("/bank/**"))})
    await sidecar.start()
    assert await reach(sidecar, shop) == OWN[2:] + OWN[:2]


async def test_a_narrowed_slice_holds_at_once_and_a_dropped_team_does_not_become_central(sidecar, shop, teams):
    await sidecar.start()
    state = await edited(sidecar, bound, shop={"hosts": ["shop.example"]})
    assert "the ceiling of shop" in state["error"]
    assert await reach(sidecar, shop) == ["unknown_agent", "unknown_agent", "not_allowed", 200]

    ceiling = yaml.safe_load((sidecar.folder / "ceiling.yaml").read_text())
    del ceiling["teams"]["shop"]
    state = await edited(sidecar, lambda _: (sidecar.folder / "ceiling.yaml").write_text(yaml.safe_dump(ceiling)))
    assert "no longer has the team" in state["error"] and "bot" not in state["agents"]


@pytest.mark.parametrize(
    "wider",
    [
        {"hosts": ["evil.example"]},
        {"methods": ["DELETE"]},
        {"monitor": True},
        {"approval": False},
        {"connectors": ["b"]},
        {"addresses": ["private"]},
    ],
    ids=lambda wider: next(iter(wider)),
)
def test_a_slice_cannot_widen_the_ceiling(sidecar, teams, wider):
    bound(sidecar, wider, hosts=["127.0.0.1"], methods=["GET"], approval=True, connectors=["a"])
    with pytest.raises(InvalidFiles, match=rf"teams.shop.{next(iter(wider))} .* can only narrow"):
        load(sidecar.config)


async def test_a_slices_exception_does_not_lift_the_ceiling_and_a_connectors_secret_is_reserved(sidecar, shop, teams):
    connectors = {"api": {"type": "http", "base_url": shop.origin, "headers": {"key": {"value_env": "SHOP_KEY"}}}}
    bound(sidecar, {"exceptions": [{"hosts": ["127.0.0.1"]}]}, config={"connectors": connectors}, approval=True)
    write(sidecar, "shop", capabilities={"use": rule(shop.url("/**"), approval="none")})
    write(sidecar, "bank", capabilities={"use": rule(shop.url("/**"), headers={"key": {"value_env": "SHOP_KEY"}})})
    said = (await sidecar.cli("check")).err
    assert "must hold every write" in said and "may not read the variable SHOP_KEY" in said


async def test_a_teams_operators_see_and_decide_only_its_calls(sidecar, shop, teams):
    await sidecar.start()
    own, others = [
        (await sidecar.client(agent).post(shop.url(f"/{team}/pay"))).json()["task_id"]
        for agent, team in (("bot", "shop"), ("other", "bank"))
    ]
    clerk = sidecar.operator_client("clerk")

    for route in (
        "/tasks",
        "/audit?event=all",
        "/audit?format=csv&limit=all",
        "/agents",
        "/rules",
        "/flows",
        "/authoring/entries",
    ):
        answer = await clerk.get(route)
        assert answer.is_success and "bank" not in answer.text and "other" not in answer.text, route
    place = (await sidecar.rules_state())["capabilities"]["bank::use"]["rule"]
    for route in (
        f"/tasks/{others}",
        f"/rules/source?at={place}",
        "/authoring/entries?team=bank",
        "/authoring/tools?agent=other",
    ):
        assert (await clerk.get(route)).status_code == 404, route
    for route, body in (
        (f"/tasks/{others}/approve", {}),
        ("/agents/other/degrade", {"to": "block"}),
        ("/authoring/try", {"agent": "other", "name": "use"}),
    ):
        assert (await clerk.post(route, json=body)).status_code == 404, route
    assert (await clerk.post(f"/tasks/{own}/approve")).json()["state"] == "succeeded"
    assert (await sidecar.operator.post(f"/tasks/{others}/approve")).json()["state"] == "succeeded"


async def test_served_capabilities_flows_and_shared_budgets_of_one_name_stay_apart(sidecar, shop, teams):
    bound(sidecar, config={"connectors": {"api": {"type": "http", "base_url": shop.origin}}})
    budget = {"argument": "n", "max": 10, "per": "1h", "shared": True}
    for team in "shop", "bank":
        pay = served(
            "api",
            request={"method": "POST", "path": f"/{team}"},
            params={"n": {"type": "integer"}},
            approval="none",
            budget=budget,
        )
        flow = {"roles": ["support"], "nodes": {"a": {"type": "call", "capability": "pay", "args": {"n": 8}}}}
        write(sidecar, team, capabilities={"pay": pay}, flows={"go": flow})
    await sidecar.start()

    for agent in "bot", "other":
        assert (await sidecar.direct(agent).post("/invoke/go", json={"question": "?"})).is_success
    assert shop.received("/shop") == shop.received("/bank") == [{"n": 8}]


async def test_a_central_alert_watches_a_teams_agents_and_a_jwt_finds_its_team(sidecar, shop, bank, teams):
    key = ec.generate_private_key(ec.SECP256R1())
    bank.answers("/jwks", {"keys": [jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), True)]})
    bound(sidecar, issuers={"cluster": {"issuer": "https://c", "audience": "pillion", "jwks_url": bank.url("/jwks")}})
    pod = {"pod": {"jwt": {"issuer": "cluster", "claims": {"sub": "bank:*"}}, "roles": ["support"]}}
    write(sidecar, "bank", agents=pod, capabilities={"use": rule(shop.url("/bank/**"))})
    hook = {"url": shop.url("/hook"), "secret_env": "SHOP_KEY"}
    sidecar.write({"alerts": {"noisy": {"metric": "calls", "above": 0, "notify": "chat"}}, "webhooks": {"chat": hook}})
    await sidecar.start()

    token = jwt.encode({"iss": "https://c", "aud": "pillion", "sub": "bank:1", "exp": time.time() + 60}, key, "ES256")
    assert (await sidecar.direct(None).get("/capabilities", headers={"authorization": f"Bearer {token}"})).is_success
    assert (await eventually(lambda: shop.received("/hook")))[0]["agent"] == "pod"
