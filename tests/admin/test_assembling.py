"""An agent is assembled in the browser, by someone who writes no YAML."""

import pytest
import yaml
from playwright.async_api import expect

from tests.support.browser import Console
from tests.support.factory import QUESTION, set_up_the_factory
from tests.support.sidecar import PEOPLE, run, served

ON_A_DESK = pytest.mark.parametrize("screen", ["desk"])


def group(within, name):
    return within.get_by_role("group", name=name, exact=True)


def labelled(within, label):
    return (
        within.locator("label")
        .filter(has=within.page.get_by_text(label, exact=True))
        .locator("input, select, textarea")
        .first
    )


async def rename(field, name):
    await field.fill(name)
    await field.press("Enter")


async def add_entry(within, name):
    await within.get_by_role("button", name="Add", exact=True).last.click()
    await rename(group(within, "new").get_by_label("Name", exact=True), name)
    return group(within, name)


async def create(console, what, name):
    await console.button(what).click()
    await console.page.get_by_role("dialog").get_by_label("Name").fill(name)
    await console.button("Create").click()


async def propose(console, note):
    await console.page.get_by_role("link", name="Review").click()
    await console.shows("The rules load")
    await console.page.get_by_label("Note, for the operator").fill(note)
    await console.review("draft")
    await console.button("Propose").click()
    await console.shows("Another operator, with the role publisher")
    await expect(console.button("Publish")).to_have_count(0)


async def publish(browser, console, note):
    before, second = await console.sidecar.rules_state(), await Console.open(browser, "desk", console.sidecar)
    await second.sign_in("changes", "checker")
    await second.rows.filter(has_text=note).click()
    await second.shows("would be decided differently")
    await second.review("proposal")
    await second.button("Publish").click()
    await second.shows("Published by")
    assert not (await console.sidecar.next_rules_state(before))["error"]
    await second.page.context.close()


@ON_A_DESK
async def test_the_factory_is_rebuilt_published_and_called(console, browser, sidecar, model, monkeypatch):
    await set_up_the_factory(sidecar, monkeypatch, *[model.upstream.url("/v1")] * 2)
    example = yaml.safe_load((sidecar.folder / "rules/factory.yaml").read_text())
    (sidecar.folder / "rules/factory.yaml").unlink()
    (sidecar.folder / "rules/people.yaml").write_text("version: 1\noperators:" + PEOPLE.partition("operators:")[2])
    sidecar.add_editors()
    await sidecar.start({"version": 1})
    page, panel = console.page, console.panel

    await console.sign_in("agents", "maker")
    await create(console, "New agent", "planner")
    token = await page.get_by_role("dialog").locator("pre").inner_text()
    await console.button("I have copied it").click()
    await page.get_by_role("link", name="Assets").click()

    async def mount(asset, name):
        await console.rows.filter(has=page.get_by_text(asset, exact=True)).click()
        await expect(panel.get_by_role("heading", level=2)).to_contain_text(asset)
        await group(panel, "Mount for").get_by_label("planner").check()
        if asset != name:
            await rename(panel.get_by_label("Capability's name"), name)
        if description := example["capabilities"][name].get("description"):
            await labelled(panel, "Description").fill(description)

    await mount("llm", "chat")
    await labelled(panel, "Most tokens").fill("500000")
    await labelled(panel, "In each").fill("24h")
    await panel.get_by_text("Guards").click()
    await group(panel, "In what the agent sends").get_by_label("all").check()
    for asset, name in ("production", "line_output"), ("quality", "fault_rate"):
        await mount(asset, name)
        await console.shows("must not be empty", panel)  # until a table is chosen
        await expect(group(panel, "Tables").get_by_role("checkbox").first).not_to_be_checked()
        await labelled(panel, "The agent may").select_option(label="run one fixed query")
        await labelled(panel, "Query").fill(example["capabilities"][name]["query"])
        line = await add_entry(group(panel, "Parameters"), "line")
        await labelled(line, "Type").select_option(label="integer")
        await labelled(line, "Description").fill("The line's number.")
    await console.review("assets")
    await mount("notes", "search_notes")
    await panel.get_by_text("Guards").click()
    await group(panel, "In what it gets back").get_by_label("phone").check()
    for name in "weekly_target", "line_status":
        await mount(name, name)
        await expect(panel.get_by_label("Hold each write for approval")).to_be_checked()
        await labelled(panel, "It is a").select_option(label="read")
    await propose(console, "the tools")
    await publish(browser, console, "the tools")

    await page.get_by_role("link", name="Editor").click()
    await create(console, "New flow", "line_report")
    settings, flow = page.get_by_role("region", name="Settings"), example["flows"]["line_report"]
    await labelled(settings, "Description").fill(flow["description"])
    await labelled(settings, "Model").select_option(label="chat")
    await labelled(group(settings, "question"), "Description").fill("What the user asked.")
    line = await add_entry(group(settings, "Parameters"), "line")
    await labelled(line, "Type").select_option(label="integer")
    await labelled(line, "Description").fill("The line's number.")
    await group(settings, "Who may call it").get_by_label("planner").check()
    await console.button("gather").drag_to(group(page, "Canvas"))
    await expect(page.get_by_role("button", name="gather, a gather node, with a problem")).to_be_visible()
    await rename(settings.get_by_label("Node's name"), "report")
    for name, wanted in flow["nodes"]["report"]["sources"].items():
        source = await add_entry(group(settings, "Sources"), name)
        await labelled(source, "Capability").select_option(label=wanted["capability"])
        for argument, value in wanted["args"].items():
            await labelled(source, argument).fill(str(value))
        if "reflect" in wanted:
            await source.get_by_text("More settings").click()
            await labelled(source, "Reflect").select_option(label="no")
    await settings.get_by_text("More settings").last.click()
    await labelled(settings, "Max output").fill("200")
    await labelled(settings, "Temperature").fill("0")
    await labelled(group(page, "Sample"), "Question").fill(QUESTION)
    await labelled(group(page, "Sample"), "Line").fill("3")
    model.says("It made 8400 units.", "Still 8400 units.")
    await console.button("Run").click()
    await console.shows("It made 8400 units.", page.get_by_role("status").filter(has_text="succeeded"))
    await expect(page.locator(".node.taken")).to_have_count(1)
    await console.review("editor")
    await propose(console, "the flow")
    await publish(browser, console, "the flow")

    built = yaml.safe_load((sidecar.folder / "rules/console.yaml").read_text())
    for section in "capabilities", "flows":
        for name, entry in example[section].items():
            own = {key: value for key, value in built[section][name].items() if key not in ("tool", "pin")}
            assert own == entry | {"roles": ["agent:planner"]}
    asked = {"json": {"question": QUESTION, "line": 3}, "headers": {"authorization": f"Bearer {token}"}}
    result = (await sidecar.direct(None).post("/invoke/line_report", **asked)).json()["result"]
    assert (result["answer"], result["failed"]) == ("Still 8400 units.", [])
    assert result["sources"][0]["result"]["rows"] == [{"units_made": 8400}]


@pytest.fixture
async def small(sidecar, shop):
    sidecar.add_editors()
    (sidecar.folder / "nodes").mkdir()
    custom = "import pillion\nclass Shout(pillion.Node):\n    text: str\n    async def run(self, step): return self.text.upper()\n"
    (sidecar.folder / "nodes/mine.py").write_text(custom)
    sidecar.configure(connectors={"shop": {"type": "http", "base_url": shop.origin}}, flow_nodes="nodes")
    shop.answers("/orders/7", {"phone": "13800138000"})
    flows = {"help": {"roles": ["support"], "nodes": {"start": {"type": "template", "value": "hello"}}}}
    order = served(
        "shop", request={"path": "/orders/{id}"}, params={"id": {"type": "integer"}}, mask={"response": "phone"}
    )
    await sidecar.start({"flows": flows}, order=order)


async def test_a_flow_is_edited_with_the_keyboard_and_undone(console, small):
    await console.sign_in("editor/help", "maker")
    page, settings = console.page, console.page.get_by_role("region", name="Settings")
    await page.get_by_role("button", name="start, a template node").press("Enter")
    await expect(settings.get_by_label("Node's name")).to_be_focused()
    await group(page, "Custom").get_by_role("button", name="shout").press("Enter")
    await console.shows('needs the key "text"', settings)
    await labelled(settings, "Text").press_sequentially("{{ nodes.start }}")
    await console.shows("passes its checks")
    await expect(page.locator(".edge")).to_have_count(1)
    await console.review("editing")

    await page.get_by_role("button", name="shout, a shout node").press("Delete")
    await console.shows("Your draft is empty")
    await page.keyboard.press("Control+z")
    await page.reload()
    await page.get_by_role("button", name="start, a template node").press("Enter")
    await rename(settings.get_by_label("Node's name"), "first")
    await page.get_by_role("button", name="shout, a shout node").press("Enter")
    await expect(labelled(settings, "Text")).to_have_value("{{ nodes.first }}")


@ON_A_DESK
async def test_a_branch_is_connected_by_dragging_and_every_node_has_a_form(console, small):
    await console.sign_in("editor/help", "maker")
    page, settings = console.page, console.page.get_by_role("region", name="Settings")
    await console.button("fail").drag_to(group(page, "Canvas"), target_position={"x": 300, "y": 250})
    await page.locator("[data-node=start] [data-branch=error]").drag_to(page.locator("[data-node=fail]"))
    await expect(page.locator(".edge")).to_have_text("error")

    for button in await page.get_by_role("region", name="Palette").get_by_role("button").all():
        await button.click()
        await expect(settings.get_by_role("heading")).to_have_text(await button.inner_text())
        await console.button("Undo").click()


async def test_a_tool_is_tried_as_an_agent(console, small):
    await console.sign_in("agents/bot", "maker")
    await labelled(console.panel, "Tool").select_option("order")
    await labelled(console.panel, "Id").fill("7")
    await console.button("Try it").click()
    await console.shows("138****8000")
    await console.review("trial")


@ON_A_DESK
async def test_a_conflict_is_shown_and_read_only_rules_give_a_patch(console, sidecar, small):
    await console.sign_in("assets/shop", "maker")
    await labelled(console.panel, "Description").fill("Mine.")
    sidecar.rules.write_text(sidecar.rules.read_text().replace("/orders/", "/theirs/"))
    sidecar.rules.chmod(0o444)
    await console.page.get_by_role("link", name="Review").click()
    await console.shows("Someone else has changed capabilities.order")
    await console.button("Keep mine").click()
    await expect(console.button("Keep mine")).to_have_count(0)

    await console.shows("is read-only here")
    async with console.page.expect_download() as download:
        await console.button("Download the patch").click()
    patch = await (await download.value).path()
    assert (await run("git", "apply", str(patch), cwd=sidecar.folder)).status == 0
    assert "description: Mine." in sidecar.rules.read_text()
