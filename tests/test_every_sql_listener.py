"""The same `sql` capability through every listener that can reach a database."""

import pytest

from tests.support.databases import scratch_database
from tests.support.listeners import TO_A_DATABASE

pytestmark = pytest.mark.parametrize("through", TO_A_DATABASE, indirect=True)


@pytest.fixture
async def schema(sidecar):
    with scratch_database("postgres") as (name, run):
        run("CREATE TABLE t (r text, note text, ssn text); CREATE TABLE u (a int)")
        run("INSERT INTO t VALUES ('east', 'call 13800138000', 'hidden'), ('west', 'hidden', 'hidden')")
        yield name
        await sidecar.stop()


async def test_what_no_rule_allows_is_refused(through, schema):
    await through.start_on_a_database(schema, roles=["sales"])

    assert (await through.query("SELECT r FROM t")).code == "not_allowed"


async def test_only_reads_of_the_listed_tables_pass_and_each_is_audited(through, schema, sidecar):
    await through.start_on_a_database(schema, when="size(args.sql) < 20")
    statements = "SELECT r FROM t", "DELETE FROM t", "SELECT a FROM u", "SELECT r, r, r, r FROM t"

    codes = [(await through.query(sql)).code for sql in statements]

    assert codes == [None, "sql_refused", "sql_refused", "bad_arguments"]
    assert [each["code"] for each in sidecar.records(capability="act") if "login" not in each["notes"]] == codes


async def test_rows_are_filtered_and_masked(through, schema):
    scope = {"row_filter": {"t": "r = :region"}, "mask_columns": ["t.ssn"]}
    await through.start_on_a_database(schema, scope, mask={"response": "phone"})

    reply = await through.query("SELECT * FROM t")

    assert "138****8000" in reply.text and "hidden" not in reply.text


async def test_a_limit(through, schema):
    await through.start_on_a_database(schema, limit={"qps": 0.01, "burst": 2})

    assert [(await through.query("SELECT r FROM t")).code for _ in range(3)] == [None, None, "rate_limited"]


async def test_a_result_labels_its_conversation(through, schema, sidecar):
    await through.start_on_a_database(schema, labels=["private"])

    await through.query("SELECT r FROM t")

    [conversation] = (await sidecar.operator.get("/conversations")).json()["conversations"]
    assert conversation["labels"] == ["private"]
