import json

import pytest

from tests.support.sidecar import code_of, rule

RULES = """\
version: 1
capabilities:
  # Orders are public.
  read:
    match: {method: GET, url: "ORIGIN/orders/*"}   # one at a time
    roles: [support]
  other: {match: {method: GET, url: "ORIGIN/other"}, roles: [support]}
  pay: {connector: shop, request: {method: POST, path: /pay}, roles: [support]}
  payroll: {connector: shop, request: {path: /payroll}, roles: []}
tests:
  - {agent: bot, call: GET ORIGIN/other, expect: allow}
"""


class Desk:
    def __init__(self, sidecar):
        self.maker, self.checker = map(sidecar.operator_client, ("maker", "checker"))

    async def edit(self, name, **keys):
        entries = (await self.maker.get("/authoring/entries")).json()["entries"]
        entry = next(
            (each for each in entries if (each["section"], each["name"]) == ("capabilities", name)),
            {"value": {}, "digest": None},
        )
        return {
            "edits": [{"section": "capabilities", "name": name, "value": entry["value"] | keys, "was": entry["digest"]}]
        }

    async def propose(self, draft):
        return (await self.maker.post("/authoring/proposals", json=draft)).json()

    async def publish(self, proposal, by=None, digest=None):
        route = f"/authoring/proposals/{proposal['id']}"
        digest = digest or (await self.checker.get(route)).json()["review"]["digest"]
        return (await (by or self.checker).post(f"{route}/publish", json={"digest": digest})).json()


@pytest.fixture
async def desk(sidecar, shop):
    sidecar.put_under_ceiling(
        "version: 1\nhosts: [127.0.0.1]", connectors={"shop": {"type": "http", "base_url": shop.origin}}
    )
    sidecar.add_editors()
    await sidecar.start(RULES.replace("ORIGIN", shop.origin))
    return Desk(sidecar)


async def test_an_edit_is_previewed_then_published_by_another_operator_and_audited(sidecar, shop, desk):
    before = sidecar.rules.read_text()
    await sidecar.agent.get(shop.url("/orders/1"))
    draft = await desk.edit("read", roles=["sales"])

    review = (await desk.maker.post("/authoring/preview", json=draft)).json()
    assert [line for line in review["diff"].splitlines()[2:] if line[0] in "+-"] == [
        "-    roles: [support]",
        "+    roles: [sales]",
    ]
    assert (review["problems"], review["tests_passed"]) == ([], 1)
    assert review["replay"]["changed"] == [
        {"agent": "bot", "call": "read", "was": "allow", "now": "not_allowed", "times": 1}
    ]
    for client in sidecar.operator, desk.checker:
        assert (await client.post("/authoring/proposals", json=draft)).status_code == 403
    proposal = await desk.propose(draft)
    for by in desk.maker, sidecar.operator:
        assert (await desk.publish(proposal, by))["code"] == "not_allowed"
    assert (await desk.publish(proposal, digest="of another diff"))["code"] == "conflict"
    assert sidecar.rules.read_text() == before

    state = await sidecar.rules_state()
    assert (await desk.publish(proposal))["state"] == "published"
    version = (await sidecar.next_rules_state(state))["version"]
    assert sidecar.rules.read_text() == before.replace("    roles: [support]", "    roles: [sales]")
    assert code_of(await sidecar.agent.get(shop.url("/orders/1"))) == "not_allowed"
    done = [each for each in sidecar.records(event="operator") if each["decision"] == "allow"]
    assert [(each["operator"], each["notes"]["proposal"]) for each in done] == [
        ("maker", proposal["id"]),
        ("checker", proposal["id"]),
    ]
    assert done[1]["notes"]["version"] == version


@pytest.mark.parametrize(
    ("name", "keys", "told"),
    [
        ("new", rule("https://evil.example/"), "past the ceiling"),
        ("read", {"headers": {"x": {"value_env": "CHECKER_TOKEN"}}}, "may not read"),
        ("read", {"headers": {"x": {"value_env": "UNSET"}}}, "is not set"),
        ("other", {"roles": []}, "expects allow"),
    ],
)
async def test_an_edit_that_fails_a_check_cannot_be_proposed(desk, name, keys, told):
    refused = await desk.propose(await desk.edit(name, **keys))
    assert (refused["code"], told in refused["detail"]) == ("invalid_rules", True)


async def test_two_edits_of_one_entry_conflict_and_both_are_kept(sidecar, desk):
    edits = ("read", "First."), ("read", "Second."), ("other", "Third.")
    first, second, third = [await desk.propose(await desk.edit(name, description=text)) for name, text in edits]

    assert [(await desk.publish(each)).get("code") for each in (first, second, third)] == [None, "conflict", None]
    kept = (await desk.maker.get(f"/authoring/proposals/{second['id']}")).json()
    assert (kept["state"], kept["edits"][0]["value"]["description"]) == ("open", "Second.")
    assert kept["review"]["conflicts"][0]["value"]["description"] == "First."
    assert "First." in sidecar.rules.read_text() and "Third." in sidecar.rules.read_text()
    assert (await desk.maker.post(f"/authoring/proposals/{second['id']}/withdraw")).json()["state"] == "withdrawn"
    assert (await desk.publish(second, digest="any"))["code"] == "wrong_state"


async def test_read_only_files_are_not_written(sidecar, desk):
    sidecar.rules.chmod(0o444)
    proposal = await desk.propose(await desk.edit("read", description="Mine."))
    assert (await desk.publish(proposal))["code"] == "read_only"


async def test_a_trial_is_guarded_and_audited_and_its_maker_cannot_approve_it(sidecar, shop, desk):
    async def trying(name):
        return (await desk.maker.post("/authoring/try", json={"agent": "bot", "name": name})).json()

    assert (await trying("payroll"))["code"] == "not_allowed"
    task_id = (await trying("pay"))["task_id"]
    assert (await desk.maker.post(f"/tasks/{task_id}/approve")).status_code == 403
    assert sidecar.records(capability="pay")[0]["notes"]["tried_by"] == "maker"
    assert not shop.requests


async def test_a_draft_grants_nothing_and_stops_at_a_held_write(sidecar, shop, desk):
    nodes = {
        "a": {"type": "call", "capability": "payroll", "next": {"error": "b"}},
        "b": {"type": "call", "capability": "pay"},
    }
    run = {"agent": "bot", "name": "new", "args": {"question": "?"}, "flow": {"nodes": nodes, "grants": ["payroll"]}}

    events = list(map(json.loads, (await desk.maker.post("/authoring/run", json=run)).text.splitlines()))

    assert [(each.get("node"), each.get("code")) for each in events] == [
        ("a", None),
        ("a", "not_allowed"),
        ("b", None),
        (None, "approval_pending"),
    ]
    assert not shop.requests
    assert [each["capability"] for each in (await sidecar.operator.get("/tasks")).json()["tasks"]] == ["pay"]
