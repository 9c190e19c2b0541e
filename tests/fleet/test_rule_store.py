import json
import shutil

import pytest
import yaml

from tests.support.fleet import OLD, SHARED
from tests.support.sidecar import Sidecar, code_of, eventually, free_port, rule


@pytest.fixture
async def pods(fleet, tmp_path, upstream_ca):
    """Two sidecars on an empty store. Their own rules folders only serve as something to push."""
    pods = [Sidecar(tmp_path / name, upstream_ca) for name in ("one", "two")]
    for pod in pods:
        (pod.folder / "key").write_text(OLD)
        pod.add_editors()
        pod.configure(
            shared={key: SHARED[key] for key in ("postgres", "key_file")},
            instance=pod.folder.name,
            rule_store="postgres",
        )
        await pod.start()
    yield pods
    for pod in pods:
        await pod.stop()


async def push(pod, **capabilities):
    pod.write(**capabilities)
    return await pod.cli("rules", "push", "rules", "--note", ", ".join(capabilities), "--author", "ci")


async def all_give(pods, url, wanted):
    async def do():
        return [code_of(await pod.agent.get(url)) for pod in pods] == [wanted] * len(pods)

    await eventually(do)


async def test_a_push_reaches_every_sidecar_and_is_rolled_back(pods, shop):
    one, two = pods
    await all_give(pods, shop.url("/a"), "unknown_agent")
    assert "version 1" in (await push(one, a=rule(shop.url("/a"), "GET"))).out
    await all_give(pods, shop.url("/a"), 200)
    await push(one, b=rule(shop.url("/b"), "GET"))
    await all_give(pods, shop.url("/a"), "not_allowed")

    assert "version 3" in (await two.cli("rules", "rollback", "1")).out
    await all_give(pods, shop.url("/a"), 200)

    async def both_report():
        return [each["number"] for each in (await two.operator.get("/authoring/store")).json()["sidecars"]] == [3, 3]

    await eventually(both_report)
    history = [json.loads(line) for line in (await one.cli("rules", "history", "--json")).out.splitlines()]
    assert [(each["version"], each["sidecars"]) for each in history] == [(3, 2), (2, 0), (1, 0)]
    assert history[0]["hash"] == history[2]["hash"] == (await one.rules_state())["version"]


async def test_a_push_that_fails_its_checks_changes_nothing_and_a_pull_gives_the_same_bytes(pods, shop):
    one, two = pods
    (one.folder / "rules/saved.YML").write_bytes(b"\xef\xbb\xbf# \xe8\xae\xa2\xe5\x8d\x95\r\nversion: 1\r\n")
    await push(one, a=rule(shop.url("/a"), "GET"))
    pushed = {path.name: path.read_bytes() for path in (one.folder / "rules").iterdir()}
    failing = {"tests": [{"agent": "bot", "call": f"GET {shop.url('/a')}", "expect": "allow"}]}
    for rules in "version: 1\ncapabilities: [", failing:
        one.write(rules)
        refused = await one.cli("rules", "push", "rules")
        assert (refused.status, "rules/rules.yaml" in refused.err) == (1, True)

    assert (await two.cli("rules", "pull", "copy")).out.startswith("version 1:")
    assert {path.name: path.read_bytes() for path in (two.folder / "copy").iterdir()} == pushed
    assert "already" in (await two.cli("rules", "push", "copy")).out
    assert "no version 7" in (await two.cli("rules", "rollback", "7")).err


async def test_a_sidecar_restarts_on_its_last_good_rules_while_the_store_is_down(pods, shop, monkeypatch):
    await push(one := pods[0], a=rule(shop.url("/a"), "GET"))
    await all_give(pods, shop.url("/a"), 200)
    await one.stop()
    shutil.rmtree(one.folder / "rules")
    monkeypatch.setenv("FLEET_POSTGRES", f"postgresql://nobody@127.0.0.1:{free_port()}/none")

    await one.begin()
    assert (await one.client().get(shop.url("/a"))).status_code == 200
    assert "HTTP_PROXY" in (await one.cli("env", "--agent", "bot")).out


async def test_an_edit_in_the_console_is_published_to_the_fleet(pods, shop):
    one, two = pods
    await push(one, a=rule(shop.url("/a"), "GET"))
    await all_give(pods, shop.url("/a"), 200)
    edit = {"section": "capabilities", "name": "b", "value": rule(shop.url("/b"), "GET")}
    proposal = (await one.operator_client("maker").post("/authoring/proposals", json={"edits": [edit]})).json()

    checker, route = two.operator_client("checker"), f"/authoring/proposals/{proposal['id']}"
    digest = (await checker.get(route)).json()["review"]["digest"]
    assert (await checker.post(f"{route}/publish", json={"digest": digest})).json()["state"] == "published"
    await all_give(pods, shop.url("/b"), 200)
    assert "maker, checker" in (await one.cli("rules", "history")).out


async def test_a_team_pushes_only_its_own_folder(pods, shop):
    for pod in pods:
        await pod.stop()
        config = yaml.safe_load(pod.config.read_text())
        pod.put_under_ceiling("version: 1\nteams: {shop: {}}", **config)
        await pod.start()
    await push(one := pods[0], a=rule(shop.url("/a"), "GET"))
    (mine := one.folder / "mine").mkdir()
    for agent, status in ("bot", 1), ("maker", 0):
        rules = {
            "version": 1,
            "agents": {agent: {"token_env": "MAKER_TOKEN", "roles": ["support"]}},
            "capabilities": {"a": rule(shop.url("/b"), "GET")},
        }
        (mine / "a.yaml").write_text(yaml.safe_dump(rules))
        assert (await one.cli("rules", "push", "mine", "--team", "shop")).status == status

    async def both_teams_work():
        calls = (pods[1].client(agent).get(shop.url(path)) for agent, path in (("bot", "/a"), ("maker", "/b")))
        return [code_of(await each) for each in calls] == [200, 200]

    await eventually(both_teams_work)
