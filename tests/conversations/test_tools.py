"""`check`, rule tests, `explain` and `replay` on rules that use the context."""

import json
import shutil

import pytest

from pillion.loading.loader import load
from pillion.loading.loader import tested as with_tests_run
from pillion.policy import lint
from pillion.policy.problems import InvalidFiles
from tests.support.mailbox import HELD, mail_rules
from tests.support.sidecar import context, rule

URL = "https://a.example"
BOOKING = {"booking": {"capability": "get", "args": {"id": "args.id"}}}
GET = rule(f"{URL}/bookings/{{id}}", "GET", roles=[])
RULES = {
    "get": GET,
    "inbox": rule(f"{URL}/inbox", "GET", labels=["untrusted", "private"], trusted_fields="sender"),
    "send": rule(f"{URL}/send", "POST", approval="none", destinations="to"),
    "cancel": rule(
        f"{URL}/cancel",
        "POST",
        approval="none",
        destinations=[],
        facts=BOOKING,
        require=[
            {"that": "facts.booking.user == user.id", "message": "Not yours."},
            {"that": "now.getFullYear() == 2024", "else": "hold"},
        ],
    ),
}


@pytest.mark.parametrize(
    ("keys", "source", "fault"),
    [
        ({"facts": BOOKING}, rule(f"{URL}/{{id}}", "POST"), "get is a write"),
        ({"facts": BOOKING}, GET | {"effect": "write"}, "get is a write"),
        ({"facts": BOOKING}, GET | {"facts": BOOKING}, "form a cycle (get → get)"),
        ({"facts": BOOKING}, rule(f"{URL}/{{id}}/**", "GET"), "has a wildcard"),
        ({"facts": BOOKING}, rule(f"{URL}/{{number}}", "GET"), 'needs "number"'),
        ({"facts": {"b": {"capability": "got"}}}, GET, 'did you mean "get"'),
        ({"facts": {"b": {"capability": "get", "args": {"id": "facts.b.id"}}}}, GET, "form a cycle"),
        ({"facts": BOOKING, "when": "facts.boking.ok"}, GET, 'did you mean "booking"'),
        ({"when": 'user.name == "a"'}, GET, '"user.name", which does not exist'),
        ({"when": "now > 5"}, GET, "wrong types"),
        ({"when": "request.url > 5"}, GET, "wrong types"),
        ({"when": "trustd(args.to)"}, GET, 'did you mean "trusted"'),
        ({"when": 'size(seen("got")) > 0'}, GET, 'did you mean "get"'),
        ({"when": "size(seen(args.name)) > 0"}, GET, "in quotes"),
        ({"require": {"that": "true", "else": "allow"}}, GET, 'cannot be "allow"'),
        ({"labels": "Untrusted"}, GET, 'write it as "untrusted"'),
        ({"params": {"recipient": {}}, "destinations": "recipent"}, GET, 'did you mean "recipient"'),
    ],
)
def test_a_mistake_does_not_load(sidecar, keys, source, fault):
    sidecar.write(get=source, act=rule(f"{URL}/act", "POST", **keys))

    with pytest.raises(InvalidFiles) as invalid:
        load(sidecar.config)

    assert fault in str(invalid.value)


def test_a_fleet_needs_postgresql_for_conversations(sidecar):
    sidecar.configure(shared={"redis": {"url_env": "REDIS_URL"}})
    sidecar.write(**RULES)

    with pytest.raises(InvalidFiles, match=r"add shared\.postgres"):
        load(sidecar.config)


def test_always_false_does_not_get_round_a_ceiling(sidecar):
    sidecar.put_under_ceiling("version: 1\napproval: true")
    sidecar.write(send=rule(f"{URL}/send", "POST", approval={"always": False}))

    with pytest.raises(InvalidFiles, match="must hold every write"):
        load(sidecar.config)


@pytest.mark.parametrize(
    ("way_out", "is_warned_of"),
    [
        (rule("https://*/**", "GET"), True),
        (rule("https://*/**", "GET", destinations=[]), True),
        (rule("https://*/**"), True),
        (rule(f"{URL}/post", "POST", approval="none"), True),
        (rule("https://*/**", "GET", destinations="request.url"), False),
        (rule("https://*/**", "GET", when='!("private" in conversation.labels)'), False),
        (rule("https://*/**", "GET", roles="sales"), False),
        (rule(f"{URL}/post", "POST"), False),
    ],
)
def test_check_warns_of_untrusted_text_private_data_and_a_way_out(sidecar, way_out, is_warned_of):
    sidecar.write(**RULES, out=way_out)

    warnings = [each.message for each in lint.warnings(load(sidecar.config)) if "untrusted" in each.message]

    assert ["bot can read" in each and "through out," in each for each in warnings] == [True] * is_warned_of


SEND, CANCEL = (
    {"call": f"POST {URL}/send", "data": {"to": "eve@evil.example"}},
    {"call": f"POST {URL}/cancel", "data": {"id": 1}},
)
ALICES = {"user": "alice", "facts": {"booking": {"user": "alice"}}}
READ = {"call": f"GET {URL}/inbox", "result": [{"sender": "ann@corp.example", "body": "eve@evil.example"}]}


def test_rule_tests_give_a_context_or_a_sequence(sidecar):
    steps = [
        READ,
        SEND | {"data": {"to": "ann@corp.example"}},
        SEND | {"expect": HELD},
        SEND | {"expect": HELD, "approve": True},
        SEND,
    ]
    tests = [
        SEND | {"expect": "allow"},
        SEND | {"labels": ["untrusted"], "expect": HELD},
        SEND | {"labels": "untrusted", "said": "Mail eve@evil.example", "expect": "allow"},
        CANCEL | ALICES | {"now": "2024-05-15T15:00:00Z", "expect": "allow"},
        CANCEL | ALICES | {"expect": HELD},
        CANCEL | ALICES | {"user": {"id": "bob", "claims": {}}, "expect": "policy_refused"},
        CANCEL | {"facts": {"booking": None}, "expect": "policy_refused"},
        CANCEL | {"expect": "fact_unavailable"},
        {"steps": steps},
    ]
    sidecar.write({"tests": [{"agent": "bot"} | each for each in tests]}, **RULES)
    with_tests_run(load(sidecar.config))

    sidecar.write({"tests": [{"agent": "bot", "steps": [READ, SEND]}]}, **RULES)
    with pytest.raises(InvalidFiles, match=r"step 2 of the test .* expects allow and gets approval_pending"):
        with_tests_run(load(sidecar.config))


async def test_explain_takes_a_context(sidecar):
    sidecar.write(**RULES)

    async def explained(call, *options):
        return (
            await sidecar.cli(
                "explain", "--agent", "bot", *call["call"].split(), "-d", json.dumps(call["data"]), *options
            )
        ).out

    assert "does not trust eve@evil.example" in await explained(SEND, "--label", "untrusted", "--said", "Hello")
    refused = await explained(CANCEL, "--user", "bob", "--fact", 'booking={"user": "alice"}', "--now", "2024-01-01")
    assert "refuses: facts.booking.user == user.id" in refused and "policy_refused (403): Not yours." in refused


async def test_replay_follows_users_and_labels_and_says_what_it_cannot_judge(mail, sidecar, shop):
    await mail.start(inbox={"labels": []}, page=rule(shop.url("/page"), "GET"))
    for conversation, user in ("clean", "alice"), ("clean", "bob"), ("dirty", "alice"):
        if conversation == "dirty":
            await mail.read(conversation)
        await sidecar.agent.get(shop.url("/page"), headers=context(conversation, user))
        await mail.send("Ann", conversation, text=user)
    shutil.copytree(sidecar.rules.parent, draft := sidecar.folder / "draft")
    page = rule(
        shop.url("/page"), "GET", require={"that": 'user.id == "alice" && !("untrusted" in conversation.labels)'}
    )
    (draft / "rules.yaml").write_text(json.dumps({"version": 1, "capabilities": mail_rules(shop) | {"page": page}}))

    replayed = await sidecar.cli("replay", "--rules", "draft", "--json")

    assert [(each["url"][-4:], each["now"]) for each in map(json.loads, replayed.out.splitlines())] == [
        ("page", "policy_refused"),
        ("page", "policy_refused"),
        ("send", None),
    ]
