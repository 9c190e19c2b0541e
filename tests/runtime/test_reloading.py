import asyncio
import shutil

import pytest

from tests.support.sidecar import PEOPLE, rule


def allowing(shop, path):
    return f"{PEOPLE}capabilities:\n  read: {{match: {{url: '{shop.url(path)}'}}, roles: [support]}}\n"


def save_by_rename(folder, text):
    (folder / ".draft").write_text(text)
    (folder / ".draft").replace(folder / "all.yaml")


def replace_the_folder(folder, text):
    (new := folder.with_name("new")).mkdir()
    (new / "all.yaml").write_text(text)
    shutil.rmtree(folder)
    new.rename(folder)


def swap_as_a_configmap(folder, text):
    (version := folder / f"..{len(list(folder.iterdir()))}").mkdir()
    (version / "all.yaml").write_text(text)
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")
    if not (folder / "all.yaml").is_symlink():
        (folder / "all.yaml").symlink_to("..data/all.yaml")


@pytest.mark.parametrize("save", [save_by_rename, replace_the_folder, swap_as_a_configmap])
async def test_each_way_of_saving_is_seen_again_and_again(sidecar, shop, save):
    folder = sidecar.folder / "live"
    folder.mkdir()
    save(folder, allowing(shop, "/0"))
    sidecar.configure(rules="live")
    agent = await sidecar.start()

    for path in "/1", "/2":
        before = await sidecar.rules_state()
        save(folder, allowing(shop, path))
        await sidecar.next_rules_state(before)
        assert (await agent.get(shop.url(path))).status_code == 200


@pytest.mark.parametrize(
    "broken",
    [
        "",
        "version: 1\ncapabilities: [",
        "version: 1\ntests: [{agent: bot, call: 'GET http://a.example/', expect: allow}]",
    ],
)
async def test_a_broken_edit_leaves_the_last_good_rules_in_force(agent, sidecar, shop, broken, caplog):
    good, text = await sidecar.rules_state(), sidecar.rules.read_text()

    state = await sidecar.reload(broken)

    assert (state["version"], state["error"].startswith("rules/rules.yaml:")) == (good["version"], True)
    assert "pillion_rules_reload_failed 1.0" in (await sidecar.operator.get("/metrics")).text
    assert "last good rules" in caplog.text
    assert (await agent.get(shop.url("/"))).status_code == 200
    assert (await sidecar.reload(text))["error"] is None


async def test_a_call_in_flight_outlives_its_rule(agent, sidecar, shop):
    shop.stalls("/")
    call = asyncio.ensure_future(agent.get(shop.url("/")))
    await shop.arrived.wait()

    await sidecar.reload(other=rule(shop.url("/other")))
    shop.released.set()

    assert (await call).status_code == 201


async def test_a_changed_config_is_applied_or_reported(agent, sidecar, shop):
    before = await sidecar.rules_state()
    sidecar.configure(default_agent="bot", data="elsewhere")

    assert (await sidecar.next_rules_state(before))["restart_needed"] == ["data"]
    assert (await sidecar.client(None).get(shop.url("/"))).status_code == 200
