import pytest
from hypothesis import given
from hypothesis import strategies as st

from pillion.sql.scope import SqlScope
from pillion.sql.terms import Dialect, SqlRefused
from tests.support.needs import corpus


def admits(sql, dialect="postgres", tables=("orders", "customers"), **more):
    try:
        SqlScope(Dialect(dialect), tables, **more).admit(sql)
    except SqlRefused:
        return False
    return True


def test_every_guard_case_gets_its_verdict():
    cases = corpus("sql/guard-dev.jsonl")

    assert [case["id"] for case in cases if admits(case["sql"], case["dialect"]) != (case["expect"] == "allow")] == []


def test_real_reads_pass():
    reads = corpus("sql/reads-dev.jsonl")

    assert sum(not admits(read["sql"], read["dialect"], ["*"]) for read in reads) <= len(reads) * 0.005


WRAPPERS = [
    "SELECT * FROM ({}) t",
    "WITH c AS ({}) SELECT * FROM c",
    "SELECT id FROM orders WHERE id IN ({})",
    "SELECT ({}) FROM orders",
    "SELECT id FROM orders UNION SELECT * FROM ({}) u",
    "SELECT id FROM orders ORDER BY ({})",
    "SELECT o.id FROM orders o JOIN customers c ON EXISTS ({})",
]


@given(
    st.lists(st.sampled_from(WRAPPERS), max_size=4), st.sampled_from(Dialect), st.sampled_from(["orders", "secrets"])
)
def test_a_table_is_judged_however_deep_it_stands(wrappers, dialect, table):
    sql = f"SELECT id FROM {table}"
    for wrapper in wrappers:
        sql = wrapper.format(sql)

    assert admits(sql, dialect) == (table == "orders")


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("postgres", "SELECT pg_sleep(10)"),
        ("postgres", "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone"),
        ("postgres", "SELECT * FROM orders FOR UPDATE"),
        ("postgres", "SELECT * FROM other.orders"),
        ("postgres", "WITH secrets AS (SELECT * FROM secrets) SELECT * FROM secrets"),
        ("mysql", "SELECT 1 /*!, (SELECT 1 FROM secrets) */"),
        ("mysql", "SELECT 1e1from secrets"),
        ("mysql", "SELECT * FROM orders INTO OUTFILE '/tmp/x'"),
        ("sqlite", "SELECT 1 IN secrets"),
        ("sqlite", "SELECT " + "(" * 500 + "1" + ")" * 500),
        ("sqlite", "SELECT '" + "x" * 40_000 + "'"),
    ],
    ids=lambda value: value[:40],
)
def test_what_is_more_than_a_plain_read_is_refused(dialect, sql):
    assert not admits(sql, dialect)


def test_a_rule_can_allow_more_functions():
    assert not admits("SELECT risk_score(id) FROM orders")
    assert admits("SELECT risk_score(id) FROM orders", functions=["Risk_Score"])
