import pytest

from pillion.loading.loader import load
from pillion.policy.problems import InvalidFiles
from tests.guards.test_monitoring import monitor_bot
from tests.support.sidecar import rule, served

CEILING = """
version: 1
hosts: ["*.corp.example", "shop.example:443"]
methods: [GET, POST]
mask: {response: [card]}
approval: {roles: [approver]}
exceptions: [{hosts: llm.example}, {hosts: pay.us.corp.example, methods: GET, mask: {fields: email}}]
"""
MASK = {"response": ["all"]}
SHOP = "https://shop.example/x"


@pytest.fixture(autouse=True)
def ceiling(sidecar):
    sidecar.put_under_ceiling(CEILING, connectors={"far": {"type": "http", "base_url": "https://far.example"}})


@pytest.mark.parametrize(
    ("written", "breach"),
    [
        (rule("https://*.example/x", "GET", mask=MASK), "may not reach"),
        (rule("https://evilcorp.example/x", "GET", mask=MASK), "may not reach"),
        (rule("https://shop.example:8443/x", "GET", mask=MASK), "may not reach"),
        (rule(SHOP, mask=MASK), "only the methods"),
        (rule(SHOP, "GET"), "must mask response"),
        (rule(SHOP, "GET", mask=MASK | {"binary": "pass"}), "may not let binary bodies pass"),
        (rule("wss://shop.example/x", "GET", mask=MASK), "may not open WebSockets"),
        (rule(SHOP, "GET", mask=MASK, headers={"X-Key": {"value_env": "LEAD_TOKEN"}}), "may not read"),
        (rule(SHOP, "GET", mask=MASK, headers={"X-Key": {"value_file": ".pillion/keys/data.key"}}), "may not read"),
        (rule(SHOP, "GET", mask=MASK, mask_for={"support": "none"}), "must mask response"),
        (rule(SHOP, "POST", mask=MASK, approval="none"), "every write"),
        (rule(SHOP, "POST", mask=MASK, approval={"when": "false"}), "every write"),
        (rule(SHOP, "POST", mask=MASK, approval={"roles": ["friend"]}), "approved only by"),
        (rule(SHOP, "POST", mask=MASK, effect="read"), "call itself a read"),
        (rule(SHOP, "GET", mask=MASK, mode="monitor"), "monitor"),
        (rule(SHOP, "POST", mask=MASK, sql={"field": "x", "dialect": "mysql", "tables": "t"}), "call itself a read"),
        (rule(SHOP, "POST", mask=MASK, graphql=True), "call itself a read"),
        (rule(SHOP, "GET", mask=MASK, headers={"X-HTTP-Method-Override": {"value_env": "M"}}), "override its method"),
        (rule("https://*.corp.example/x", "POST", mask=MASK), "only the methods GET"),
        (rule("https://pay.us.corp.example/x", "GET", mask={"fields": "all"}), "must mask fields"),
        (served("far", request={"path": "/"}, mask=MASK), "may not use far"),
    ],
)
def test_a_rule_past_the_ceiling_does_not_load(sidecar, written, breach):
    sidecar.write(team=written)

    with pytest.raises(InvalidFiles, match=rf"rules.yaml:\d+: team goes past the ceiling: .*{breach}"):
        load(sidecar.config)


async def test_rules_within_it_load_and_a_lowered_ceiling_is_noticed(sidecar):
    await sidecar.start(
        a=rule("https://*.eu.corp.example/**", "POST", mask=MASK), b=rule("https://llm.example/chat", effect="read")
    )
    before = await sidecar.rules_state()

    (sidecar.folder / "ceiling.yaml").write_text(
        (sidecar.folder / "ceiling.yaml").read_text().replace("GET, POST", "GET")
    )

    assert "a goes past" in (await sidecar.next_rules_state(before))["error"]
    sidecar.write({"passthrough": [{"host": "shop.example:443", "roles": "support"}]})
    assert "unopened" in (await sidecar.cli("check")).err


def test_a_webhook_keeps_to_its_hosts(sidecar):
    sidecar.write({"webhooks": {"out": {"url": "https://far.example/", "secret_env": "SHOP_KEY"}}})

    with pytest.raises(InvalidFiles, match="out goes past the ceiling"):
        load(sidecar.config)


async def test_monitor_mode_does_not_get_round_its_approval(sidecar, shop):
    sidecar.put_under_ceiling("version: 1\nmonitor: true\napproval: true")
    monitor_bot(sidecar)
    agent = await sidecar.start(a=rule(shop.url("/a"), "GET"))

    assert [(await agent.request(method, shop.url("/b"))).status_code for method in ("GET", "POST")] == [200, 403]
    sidecar.write(a=rule(shop.url("/a"), "POST"))
    assert "monitor mode passes over" in (await sidecar.cli("check")).err


@pytest.mark.parametrize("source", [{"value_env": "PILLION_KEY"}, {"value_file": "/run/team/../keys/data.key"}])
def test_a_rule_reads_only_the_secrets_that_the_ceiling_lists(sidecar, source):
    (sidecar.folder / "ceiling.yaml").write_text('{version: 1, secrets: ["*_TOKEN", "/run/team/*"]}')
    sidecar.write(team=rule(SHOP, "GET", headers={"X-Key": {"value_file": "/run/team/shop"}}))
    load(sidecar.config)

    sidecar.write(team=rule(SHOP, "GET", headers={"X-Key": source}))

    with pytest.raises(InvalidFiles, match="may not read"):
        load(sidecar.config)


async def test_a_team_cannot_define_an_operator(sidecar):
    await sidecar.start()

    state = await sidecar.reload({"operators": {"friend": {"token_env": "SHOP_KEY", "roles": ["approver"]}}})

    assert "operators are defined in the ceiling's file" in state["error"]


def test_a_team_cannot_define_the_issuer_of_an_operators_tokens(sidecar):
    with (sidecar.folder / "ceiling.yaml").open("a") as file:
        file.write("  staff: {roles: approver, jwt: {issuer: sso, claims: {sub: '*'}}}")
    sidecar.write({"issuers": {"sso": {"issuer": "team", "audience": "pillion", "jwks_file": "team.json"}}})

    with pytest.raises(InvalidFiles, match="needs its issuer in the ceiling's file"):
        load(sidecar.config)
