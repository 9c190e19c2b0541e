import asyncio
import itertools
import shutil

import httpx
import pytest

from tests.support.sidecar import PEOPLE, code_of, eventually, rule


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


async def test_a_file_that_is_saved_all_the_time_holds_up_no_edit(agent, sidecar, shop):
    async def keep_saving():
        for number in itertools.count():
            sidecar.write(f"version: 1 # {number}")
            await asyncio.sleep(0.1)

    async def is_revoked():
        return code_of(await agent.get(shop.url("/"))) == "not_allowed"

    saving = asyncio.create_task(keep_saving())
    try:
        await eventually(is_revoked)
    finally:
        saving.cancel()


async def test_a_file_is_not_loaded_until_its_writer_has_closed_it(sidecar, shop):
    agent = await sidecar.start()
    with sidecar.rules.open("w") as file:
        before = await sidecar.rules_state()
        print(
            f"version: 1\ncapabilities: {{all: {{match: {{url: '{shop.url('/**')}'}}, roles: support}}}}",
            file=file,
            flush=True,
        )
        assert "still open for writing" in (before := await sidecar.next_rules_state(before | {"error": None}))["error"]
        assert code_of(await agent.get(shop.url("/secret"))) == "not_allowed"
        print(f"deny: [{{url: '{shop.url('/secret')}'}}]", file=file)

    assert (await sidecar.next_rules_state(before))["error"] is None
    assert [code_of(await agent.get(shop.url(path))) for path in ("/", "/secret")] == [200, "not_allowed"]


async def test_a_stream_is_cut_when_its_credential_is_revoked(agent, sidecar, shop):
    shop.streams("/", [b"data: 1\n\n", shop.released, b"data: 2\n\n"])
    received = []

    with pytest.raises(httpx.RemoteProtocolError):
        async with agent.stream("GET", shop.url("/")) as answer:
            (sidecar.rules.parent / "people.yaml").write_text(PEOPLE.replace("BOT_TOKEN", "SHOP_KEY"))
            async for line in answer.aiter_lines():
                received.append(line)

    assert "unknown_agent" in received[-2]
    assert (await eventually(sidecar.records))[0]["notes"]["cut"] == "unknown_agent"
