import asyncio

import pytest

from pillion.loading.loader import load
from pillion.policy.problems import InvalidFiles
from tests.support.sidecar import rule

BUDGET = {"argument": "amount", "max": 100, "per": "24h"}


@pytest.fixture
def guarded(sidecar, shop):
    async def start(**keys):
        agent = await sidecar.start(refund=rule(shop.url("/{region}"), **{"approval": "none", **keys}))

        async def verdict(json=None, path="/east", **request):
            answer = await agent.post(shop.url(path), json=json, **request)
            return answer.json().get("code", "allow")

        return verdict

    return start


async def test_a_condition_reads_path_query_body_and_agent(guarded):
    verdict = await guarded(when="args.amount <= 500 && args.region == agent.region && !has(args.options.force)")
    fine = {"amount": 499.99, "options": {}}

    assert await verdict(fine) == "allow"
    assert await verdict(fine, "/west") == await verdict(fine, "/east?Amount=900") == "bad_arguments"
    for change in {"amount": 501}, {"amount": "5"}, {"amount": None}, {"region": "west"}, {"options": {"Force": True}}:
        assert await verdict(fine | change) == "bad_arguments", change
    assert await verdict({}) == "bad_arguments"


async def test_params_check_types_and_convert_only_what_can_only_be_text(guarded, sidecar, shop):
    params = {"amount": {"type": "integer", "maximum": 500}, "why": {"enum": ["lost"], "required": False}}
    verdict = await guarded(params=params, when="args.amount > 0")

    assert (
        await verdict({"amount": 5})
        == await verdict(data={"amount": "6"})
        == await verdict(path="/east?amount=7")
        == "allow"
    )
    for body in {"amount": "5"}, {"amount": True}, {}, {"amount": 5, "why": "other"}:
        assert await verdict(body) == "bad_arguments", body
    assert (
        "amount must satisfy maximum: 500" in (await sidecar.agent.post(shop.url("/east"), json={"amount": 501})).text
    )


async def test_an_array_may_repeat_its_name_and_an_enum_says_its_type(guarded):
    params = {"id": {"type": "array", "items": {"type": "integer", "maximum": 5}}, "level": {"enum": [1, 2]}}
    verdict = await guarded(params=params, when="size(args.id) < 3")

    assert await verdict(path="/east?id=1&id=2&level=1") == await verdict(path="/east?id=1&level=2") == "allow"
    for query in "id=1&id=6", "id=1&ID=2", "id=1&id=2&id=3", "id=1&level=1":
        assert await verdict(path=f"/east?{query}&level=1") == "bad_arguments", query
    assert (
        await verdict(path="/east?id=1&level=3") == await verdict({"id": [1]}, "/east?id=1&level=1") == "bad_arguments"
    )


async def test_a_whole_schema_can_shut_out_other_arguments(guarded):
    verdict = await guarded(
        params={"type": "object", "properties": {"region": {}, "a": {}}, "additionalProperties": False}
    )

    assert (await verdict({"a": 1}), await verdict({"b": 1})) == ("allow", "bad_arguments")


async def test_approval_can_depend_on_a_condition(guarded):
    verdict = await guarded(approval={"when": "args.amount > 100"})

    assert [await verdict(body) for body in ({"amount": 100}, {"amount": 101}, {})] == [
        "allow",
        "approval_pending",
        "bad_arguments",
    ]


async def test_a_budget_holds_under_concurrent_calls_and_across_a_restart(guarded, sidecar, shop):
    verdict = await guarded(budget=BUDGET)
    verdicts = await asyncio.gather(*(verdict({"amount": 30, "order": n}) for n in range(10)))
    await sidecar.stop()
    verdict = await guarded(budget=BUDGET)

    assert (verdicts.count("allow"), verdicts.count("over_budget")) == (3, 7)
    assert [await verdict({"amount": amount}) for amount in (-50, 10.01, 1e300, 10)] == [
        "bad_arguments",
        "over_budget",
        "over_budget",
        "allow",
    ]


async def test_a_budget_is_spent_only_by_what_may_have_happened(guarded, shop):
    verdict = await guarded(budget=BUDGET)
    shop.answers("/no", {}, 422)
    shop.drops("/lost")

    await verdict({"amount": 100}, "/no")
    assert [await verdict({"amount": 60}) for _ in "sent, replayed".split()] == ["allow"] * 2
    await verdict({"amount": 40}, "/lost")
    assert await verdict({"amount": 0.01}) == "over_budget"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"query": "{ order { id } __typename }"}, "allow"),
        ({"query": "mutation { refund }"}, "approval_pending"),
        ({"query": "query A { order } mutation B { refund }", "operationName": "B"}, "approval_pending"),
        ({"query": "query A { order } mutation B { refund }"}, "bad_arguments"),
        ({"query": "{ order: users }"}, "not_allowed"),
        ({"query": "{ ...F } fragment F on Query { ...F ... { users } }"}, "not_allowed"),
        ({"query": "{ order }", "extensions": {"persistedQuery": {"sha256Hash": "ab"}}}, "bad_arguments"),
        ({"query": "{ a " * 5000}, "bad_arguments"),
        ([{"query": "{ order }"}], "bad_arguments"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_graphql_is_judged_by_the_operation_that_would_run(guarded, body, expected):
    verdict = await guarded(graphql={"fields": ["order", "refund"]}, approval={})

    assert await verdict(body) == expected


async def test_a_graphql_mutation_in_a_get_is_a_write(sidecar, shop):
    agent = await sidecar.start(api=rule(shop.url("/"), graphql=True))

    assert (await agent.get(shop.url("/"), params={"query": "mutation { refund }"})).status_code == 428


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"when": "args.amount <="}, "is not valid CEL"),
        ({"when": "amount <= 5"}, 'reads "amount"'),
        ({"when": "args.a.startswith('x')"}, 'did you mean "startsWith"'),
        ({"when": "args.amount + 1"}, "neither true nor false"),
        ({"when": "args.amout < 5", "params": {"amount": {}}}, 'did you mean "amount"'),
        ({"params": {"a": {"type": "integer", "maxmum": 5}}}, 'did you mean "maximum"'),
        ({"params": {"a": {"type": "int"}}}, "not a valid JSON Schema"),
        ({"mask": {"patterns": {"x": "(?<=a)b"}}}, "not an RE2 expression"),
        ({"unmask": ["fone"]}, 'did you mean "phone"'),
        ({"sql": {"dialect": "mysql", "tables": ["*"], "mask_columns": ["a.b"]}}, "a view would get round"),
        ({"sql": {"dialect": "mysql", "tables": ["a"], "row_filter": {"b": "x = 1"}}}, "not among its tables"),
        ({"sql": {"dialect": "mysql", "tables": ["a"], "row_filter": {"a": "x) OR (1"}}}, "not one mysql condition"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_mistake_in_such_a_rule_is_found_at_load(sidecar, keys, says):
    sidecar.write(refund=rule("https://shop.example/", **keys))

    with pytest.raises(InvalidFiles) as invalid:
        load(sidecar.config)
    assert says in str(invalid.value)


@pytest.mark.parametrize(
    ("form", "status"),
    [
        ("metadata[team]=a&metadata[note]=x&items[0][n]=2&items[1][n]=3", 201),
        ("metadata[team]=b&items[0][n]=2", 403),
        ("metadata[team]=a&items[0][n]=9", 403),
        ("metadata[team]=a&metadata[team]=b&items[0][n]=2", 403),
        ("metadata[team]=a&metadata[Team]=b&items[0][n]=2", 403),
        ("metadata[team]=a&Metadata[team]=b&items[0][n]=2", 403),
        ("metadata[team]=a&metadata[team][x]=b&items[0][n]=2", 403),
        ("metadata[team]=a&metadata=b&items[0][n]=2", 403),
        ("metadata[team]=a&metadata[team]x=b&items[0][n]=2", 403),
        ("metadata[team]=a&items[1][n]=2&items[0][n]=2", 403),
    ],
)
async def test_a_condition_reads_a_forms_brackets_unless_they_are_ambiguous(sidecar, shop, form, status):
    params = {
        "metadata": {"type": "object"},
        "items": {"type": "array", "items": {"properties": {"n": {"type": "integer"}}}},
    }
    when = 'args.metadata.team == "a" && args.items.all(each, each.n < 5)'
    agent = await sidecar.start(pay=rule(shop.url("/pay"), "POST", approval="none", params=params, when=when))

    answer = await agent.post(
        shop.url("/pay"), content=form, headers={"content-type": "application/x-www-form-urlencoded"}
    )

    assert answer.status_code == status


@pytest.mark.parametrize(
    ("when", "form"),
    [('!("to[]" in args) || args["to[]"] == "ann"', "to[0]=eve"), ('args.to != "eve"', "to[]=eve")],
)
async def test_brackets_do_not_hide_a_value_from_a_condition(sidecar, shop, when, form):
    agent = await sidecar.start(send=rule(shop.url("/send"), "POST", approval="none", when=when))

    await agent.post(shop.url("/send"), content=form, headers={"content-type": "application/x-www-form-urlencoded"})

    assert not shop.requests
