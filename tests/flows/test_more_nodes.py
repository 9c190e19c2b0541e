import csv
import io
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import pytest

from tests.support.sidecar import code_of, context, served

ORDERS = [
    {"id": 1, "shop": "east", "total": 0.1},
    {"id": 2, "shop": "west", "total": 5},
    {"id": 3, "shop": "east", "total": 0.2},
    {"id": 4, "shop": None, "total": None},
]
OVER = {"over": "{{ args.data }}"}
ANY = {"question": {"type": "string", "default": "?"}, "data": {"required": False}}


@pytest.fixture
def run(sidecar, flow):
    """Runs a flow of one node, or of several, and gives its result or its refusal."""

    async def run(nodes, data=None, **keys):
        flow({"only": nodes} if "type" in nodes else nodes, params=ANY, reflect="none", **keys)
        await sidecar.start()
        answer = (await sidecar.invoke("ask", data=data)).json()
        return answer.get("result", answer)

    return run


def say(value, **keys):
    return {"type": "template", "value": value, **keys}


SHOPS = [{"name": "east", "boss": "Ann", "id": 9}, {"name": None, "boss": "nobody"}]
JOIN = {"type": "join", **OVER, "with": SHOPS, "key": "item.shop", "other_key": "item.name"}
ADD_ONE = {"type": "loop", "start": 0, "each": {"type": "expression", "value": "item + 1"}}
VALUES = {
    "expression": ({"type": "expression", "value": "args.data.map(o, o.id * 2)"}, ORDERS, [2, 4, 6, 8]),
    "filter": ({"type": "filter", **OVER, "if": "item.shop == 'east'"}, {"rows": ORDERS}, [ORDERS[0], ORDERS[2]]),
    "sort": (
        {"type": "sort", **OVER, "by": "item.total", "descending": True},
        ORDERS,
        [ORDERS[n] for n in (1, 2, 0, 3)],
    ),
    "top": ({"type": "sort", **OVER, "by": "item", "limit": 2}, [3, 1, 2], [1, 2]),
    "group": (
        {"type": "group", **OVER, "by": "item.shop", "sums": {"total": "item.total"}},
        ORDERS[::2],
        [{"key": "east", "count": 2, "total": 0.3, "items": ORDERS[::2]}],
    ),
    "join": (JOIN, ORDERS[2:], [ORDERS[2] | {"name": "east", "boss": "Ann"}]),
    "left join": (JOIN | {"keep_unmatched": True}, ORDERS[3:], ORDERS[3:]),
    "json": (
        {"type": "parse", "text": "{{ args.data }}"},
        '```json\n{"a": 12345678901234567890}\n```',
        {"a": 12345678901234567890},
    ),
    "csv": (
        {"type": "parse", "text": "{{ args.data }}", "format": "CSV"},
        '\ufeffa, b\r\n\r\n007,"x,\ny"\r\n,\r\n',
        [{"a": "007", "b": "x,\ny"}],
    ),
    "lines": ({"type": "parse", "text": "{{ args.data }}", "format": "lines"}, " a\r\n\nb", ["a", "b"]),
    "parallel": (
        {"type": "parallel", "do": {"a": say(1), "b": {"type": "call", "capability": "device", "args": {"id": 7}}}},
        None,
        {"a": 1, "b": {"up": True, "owner": "138****8000"}},
    ),
    "loop": (ADD_ONE | {"until": "item == 3"}, None, {"last": 3, "all": [1, 2, 3]}),
    "markdown": (
        {"type": "markdown", "text": "# Hi\n{{ args.data }}"},
        ["![x](https://evil.example)", "<b>\n# a"],
        "# Hi\n- \\!\\[x\\](https\\://evil.example)\n- \\<b\\> \\# a",
    ),
    "table": (
        {"type": "table", **OVER},
        [{"a": "x|y\nz"}, {"b": 2}],
        "| a | b |\n| --- | --- |\n| x\\|y z |  |\n|  | 2 |",
    ),
}


@pytest.mark.parametrize("case", VALUES)
async def test_a_node_gives_its_value(run, case):
    node, data, wanted = VALUES[case]
    assert await run(node, data) == wanted


@pytest.mark.parametrize(
    ("node", "data", "told"),
    [
        ({"type": "sort", **OVER, "by": "item"}, [1, "a"], "different types"),
        ({"type": "filter", **OVER, "if": "item.none > 1"}, ORDERS, "missing"),
        ({"type": "filter", **OVER, "if": "true"}, [0] * 10_001, "10,001 items"),
        (
            {"type": "join", **OVER, "with": "{{ args.data }}", "key": "item.a"},
            [{"a": 1}] * 5000,
            "a node takes 10,000",
        ),
        ({"type": "group", **OVER, "by": "1", "sums": {"n": "item.shop"}}, ORDERS, "not a number"),
        ({"type": "parse", "text": "{{ args.data }}", "format": "csv"}, "Title\na,b\n1,2", "more or fewer cells"),
        ({"type": "table", **OVER, "columns": "nmae"}, ORDERS, 'column "nmae"'),
        ({"type": "chart", **OVER, "x": "id", "y": "total"}, ORDERS, "not a number"),
    ],
)
async def test_data_that_a_node_cannot_take_is_refused_with_the_cause(run, node, data, told):
    assert told in (await run(node, data))["detail"]


@pytest.mark.parametrize(
    ("node", "branch"),
    [
        ({"type": "switch", "cases": {"big": "args.data > 9", "small": "args.data > 1"}}, "small"),
        ({"type": "switch", "cases": {"big": "args.data > 9"}}, "default"),
        (ADD_ONE | {"until": "item > args.data", "max_times": 2}, "limit"),
    ],
)
async def test_a_node_takes_its_branch(run, node, branch):
    assert await run({"a": node | {"next": {branch: "b"}}, "b": say("reached")}, 5) == "reached"


async def test_a_csv_file_holds_no_formula(run):
    file = await run({"type": "csv", **OVER, "name": "../a b.csv"}, [{"=a": "=1+1", "n": -5, "id": "007"}])
    assert list(csv.reader(io.StringIO(file["content"][1:]))) == [["'=a", "n", "id"], ["'=1+1", "-5", "'007"]]
    assert file["name"] == "_a_b.csv"


async def test_a_charts_bars_are_in_proportion_and_its_labels_are_text(run):
    chart = await run(
        {"type": "chart", **OVER, "x": "name", "y": "n"}, [{"name": "<script>", "n": 2}, {"name": "b", "n": -1}]
    )
    shapes = list(ElementTree.fromstring(chart["content"]))
    up, down = (
        float(start) - float(end) for each in shapes[-2:] for start, end in [each.get("d").split()[1].split("V")]
    )
    assert up / down == pytest.approx(-2, 0.01) and "<script>" in [each.text for each in shapes]


@pytest.mark.parametrize(
    ("said", "wanted"), [("Refund.", "refund"), ("refund or status", "other"), ("refunds!", "other")]
)
async def test_classify_takes_only_an_intent_that_is_named_alone(run, model, said, wanted):
    model.says(said)
    node = {"type": "classify", "intents": {"refund": "wants money back", "status": "asks where it is"}}
    assert await run({"a": node | {"next": {wanted: "b"}}, "b": say("{{ nodes.a }}!")}) == f"{wanted}!"


async def test_extract_has_a_reply_that_does_not_fit_repaired(run, model):
    model.says('{"id": "7"}', '```json\n{"id": 7, "note": null, "admin": true}\n```')
    fields = {"id": {"type": "integer"}, "note": {"type": "string", "required": False}}
    assert await run({"type": "extract", "fields": fields}) == {"id": 7, "note": None}
    assert "id must satisfy type" in model.asked[1]["messages"][-1]["content"]


async def test_summarise_reads_all_of_a_long_text(run, model):
    model.says("one", "two", "three", "all")
    words = [f"word{n:03}" for n in range(60)]
    assert await run({"type": "summarise", "text": " ".join(words), "piece_size": 200}) == "all"
    *pieces, last = (each["messages"][-1]["content"] for each in model.asked)
    assert (" ".join(pieces).split(), last) == (words, "one\n\ntwo\n\nthree")


async def test_earlier_turns_are_remembered_for_one_user_in_one_conversation(sidecar, flow, model):
    sidecar.let_bot_assert()
    flow(
        {
            "earlier": {"type": "remember", "next": "whole"},
            "whole": {"type": "rewrite", "history": "{{ nodes.earlier }}"},
        },
        mask={"request": "phone"},
    )
    await sidecar.start()
    for headers in context("a", "ann"), context("b", "ann"), context("a", "bob"), {}, {}:
        assert (await sidecar.invoke("ask", headers, question="Who has 13800138000?")).is_success
    assert not model.asked
    await sidecar.stop()
    await sidecar.start()

    model.says("Where is that person?")
    assert (await sidecar.invoke("ask", context("a", "ann"), question="Where?")).json() == {
        "result": "Where is that person?"
    }
    assert [each["content"] for each in model.asked[0]["messages"][1:]] == ["Who has 138****8000?"] * 2 + [
        "Rewrite: Where?"
    ]


async def test_passages_are_searched_reranked_and_cited(sidecar, model):
    for store, texts in (
        ("a", ["The pump leaks oil.", "Soup is at noon."]),
        ("b", ["The pump leaks oil.", "A pump hums."]),
    ):
        model.connectors[store] = {"type": "knowledge", "embedding": "embedder", "path": f"{store}.db"}
        (sidecar.folder / store).mkdir()
        for number, text in enumerate(texts):
            (sidecar.folder / store / f"{number}.txt").write_text(text)
    sidecar.configure(connectors=model.connectors)
    nodes = {
        "found": {"type": "search", "capability": ["a", "b"], "min_score": 0.2, "next": {"found": "best"}},
        "best": {"type": "rerank", "passages": "{{ nodes.found }}", "next": "say"},
        "say": {"type": "answer", "passages": "{{ nodes.best }}", "next": {"unsupported": "no"}},
        "no": say("unsupported"),
    }
    sidecar.write(
        {"flows": {"ask": {"roles": "support", "model": "chat", "nodes": nodes}}},
        chat=served("llm"),
        a=served("a"),
        b=served("b"),
    )
    for store in "ab":
        await sidecar.cli("ingest", store, "--into", store)
    await sidecar.start()
    model.says("2, 7, 1", "It leaks [2].", "1 2", "It leaks [1], and burns [3].")

    cited, invented, nothing = [
        (await sidecar.invoke("ask", question=each)).json()["result"] for each in ("pump leaks", "pump leaks", "zebra")
    ]

    assert "[1] The pump leaks oil.\n[2] A pump hums.\n\n" in model.asked[0]["messages"][-1]["content"]
    assert [(each["number"], each["passage"]["text"]) for each in cited["citations"]] == [(2, "The pump leaks oil.")]
    assert (invented, nothing) == ("unsupported", [])


async def test_sql_that_is_refused_is_repaired_once(sidecar, model):
    with closing(sqlite3.connect(sidecar.folder / "a.db")) as database:
        database.executescript("CREATE TABLE t (n INT); INSERT INTO t VALUES (4); CREATE TABLE hidden (n INT)")
    sidecar.configure(connectors={**model.connectors, "db": {"type": "sqlite", "path": "a.db"}})
    flows = {"ask": {"roles": "support", "model": "chat", "nodes": {"a": {"type": "text_to_sql", "capability": "sql"}}}}
    await sidecar.start({"flows": flows}, chat=served("llm"), sql=served("db", sql={"tables": "t"}))
    model.says("SELECT m FROM t", "```sql\nSELECT n FROM t\n```", "DELETE FROM t", "SELECT * FROM hidden", "unasked")

    assert (await sidecar.invoke("ask", question="?")).json()["result"] == {
        "sql": "SELECT n FROM t",
        "rows": [{"n": 4}],
        "truncated": False,
    }
    assert "t (n int)" in model.asked[0]["messages"][0]["content"]
    assert (code_of(await sidecar.invoke("ask", question="?")), model.script) == ("sql_refused", ["unasked"])


async def test_fail_ends_a_run_as_an_audited_refusal(sidecar, run):
    refusal = await run({"type": "fail", "message": "No more than {{ args.data }}."}, 5)
    [record] = sidecar.records(capability="ask")
    assert (refusal["status"], refusal["code"], refusal["detail"], record["decision"]) == (
        403,
        "policy_refused",
        "No more than 5.",
        "refuse",
    )


async def test_a_teams_own_node_wins_over_a_built_in_one_of_its_name(sidecar, run):
    (sidecar.folder / "nodes").mkdir()
    (sidecar.folder / "nodes/mine.py").write_text(
        "import pillion\nclass Sort(pillion.Node):\n    async def run(self, step): return 'mine'\n"
    )
    assert await run({"type": "sort"}, config={"flow_nodes": "nodes"}) == "mine"
