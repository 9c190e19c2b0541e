import pytest

from pillion.policy.load import load
from pillion.policy.problems import InvalidFiles
from tests.support.sidecar import rule, served

CEILING = """
version: 1
hosts: ["*.corp.example", "shop.example:443"]
methods: [GET, POST]
mask: {response: [card]}
approval: {roles: [approver]}
exceptions: [{hosts: llm.example}]
"""
MASK = {"response": ["all"]}
SHOP = "https://shop.example/x"


@pytest.fixture(autouse=True)
def ceiling(sidecar):
    (sidecar.folder / "ceiling.yaml").write_text(CEILING)
    sidecar.configure(ceiling="ceiling.yaml", connectors={"far": {"type": "http", "base_url": "https://far.example"}})


@pytest.mark.parametrize(
    ("written", "breach"),
    [
        (rule("https://*.example/x", "GET", mask=MASK), "may not reach"),
        (rule("https://evilcorp.example/x", "GET", mask=MASK), "may not reach"),
        (rule("https://shop.example:8443/x", "GET", mask=MASK), "may not reach"),
        (rule(SHOP, mask=MASK), "only the methods"),
        (rule(SHOP, "GET"), "must mask response"),
        (rule(SHOP, "GET", mask=MASK, mask_for={"support": "none"}), "must mask response"),
        (rule(SHOP, "POST", mask=MASK, approval="none"), "every write"),
        (rule(SHOP, "POST", mask=MASK, approval={"when": "false"}), "every write"),
        (rule(SHOP, "POST", mask=MASK, approval={"roles": ["friend"]}), "approved only by"),
        (rule(SHOP, "POST", mask=MASK, effect="read"), "call itself a read"),
        (rule(SHOP, "GET", mask=MASK, mode="monitor"), "monitor"),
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

    (sidecar.folder / "ceiling.yaml").write_text(CEILING.replace("GET, POST", "GET"))

    assert "a goes past" in (await sidecar.next_rules_state(before))["error"]
    sidecar.write({"passthrough": [{"host": "shop.example:443", "roles": "support"}]})
    assert "unopened" in (await sidecar.cli("check")).err
