import shutil

import pytest

from pillion.loading.loader import flows_of, load
from pillion.policy.problems import InvalidFiles


def say(value="x", **keys):
    return {"type": "template", "value": value, **keys}


@pytest.mark.parametrize(
    ("nodes", "told"),
    [
        ({"a": {"type": "chta"}}, 'type "chta"; did you mean "chat"'),
        ({"a": {"value": 1}}, 'needs the key "type"'),
        ({"a": say(vaule=1)}, 'nodes.a has no key "vaule"'),
        ({"a": say(next="bb"), "b": say()}, 'no known node "bb"'),
        ({"a": say(next={"then": "b"}), "b": say()}, 'no branch "then"'),
        ({"a": say(next="b"), "b": say(next="a")}, "is in a cycle"),
        ({"a": say(), "b": say()}, "several first nodes"),
        ({"a": say("{{ args.questoin }}")}, 'did you mean "question"'),
        ({"a": say("{{ question }}")}, "write args.NAME"),
        ({"a": say("{{ nodes.z }}")}, "no such node"),
        ({"a": say(next={"done": "b", "error": "c"}), "b": say(next="c"), "c": say("{{ nodes.b }}")}, "on every path"),
        ({"a": {"type": "condition", "if": "nodes.a.x > 1"}}, "on every path"),
        ({"a": {"type": "call", "capability": "device"}}, 'gives device no "id"'),
        ({"a": {"type": "call", "capability": "devise"}}, 'did you mean "device"'),
        ({"a": {"type": "call", "capability": "ask"}}, "only a flow node"),
        (
            {"a": {"type": "call", "capability": "query", "args": {"sql": "SELECT '{{ args.question }}'"}}},
            "pastes a value",
        ),
        ({"a": {"type": "map", "over": [], "each": {"type": "call"}}}, 'each needs the key "capability"'),
        ({"a": {"type": "map", "over": "args.question", "each": say()}}, "must go over a list"),
        ({"a": {"type": "react", "tools": "device", "max_time": "10m"}}, "raise the flow's timeout"),
        ({"a": {"type": "react", "tools": "device", "next": "b"}, "b": say("{{ nodes.a.anser }}")}, 'mean "answer"'),
        ({"a": {"type": "chat", "model": "device"}}, "no model connector"),
        ({"a": {"type": "gather", "sources": {"s": {"capability": "note"}}}}, "is a write"),
    ],
)
def test_a_mistake_is_named_with_its_line(sidecar, flow, nodes, told):
    flow(nodes)

    with pytest.raises(InvalidFiles, match=rf"rules.yaml:\d\d+: flows.ask.*{told}"):
        flows_of(load(sidecar.config))


async def test_a_flow_reloads_and_a_bad_edit_leaves_it_in_force(sidecar, flow):
    flow({"a": say("first")})
    await sidecar.start()

    for nodes, has_error in ({"a": say("second")}, False), ({"a": say(next="a")}, True):
        before = await sidecar.rules_state()
        flow(nodes)

        assert bool((await sidecar.next_rules_state(before))["error"]) is has_error
        assert (await sidecar.invoke("ask", question="?")).json() == {"result": "second"}
    assert (await sidecar.cli("check")).status == 1


@pytest.mark.parametrize(
    ("body", "told"),
    [
        ("def run(self, step): ...", "is not async"),
        ("branches = ('some')\n    async def run(self, step): ...", "no tuple"),
    ],
)
def test_a_custom_node_of_the_wrong_shape_does_not_load(sidecar, flow, body, told):
    (sidecar.folder / "nodes").mkdir()
    (sidecar.folder / "nodes/mine.py").write_text(f"import pillion\nclass Mine(pillion.Node):\n    {body}\n")
    flow({"a": {"type": "mine"}}, {"flow_nodes": "nodes"})

    with pytest.raises(InvalidFiles, match=told):
        flows_of(load(sidecar.config))


async def test_replay_shows_a_step_that_new_rules_would_refuse(sidecar, flow):
    flow({"a": {"type": "call", "capability": "device", "args": {"id": 7}}})
    await sidecar.start()
    await sidecar.invoke("ask", question="Is it up?")
    shutil.copytree(sidecar.rules.parent, new := sidecar.folder / "new")
    (new / "rules.yaml").write_text(sidecar.rules.read_text().replace("args.id < 100", "args.id < 5"))

    assert "bad_arguments" in (await sidecar.cli("replay", "--rules", "new")).out
