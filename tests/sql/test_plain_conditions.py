"""Conditions that run beside a row filter change no result, and raise no error about a hidden row."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pillion.sql.terms import Column, DatabaseSchema, Dialect, TableName
from tests.sql.test_scope import ATTRIBUTES, FILTERS, QUERIES, paired

ORDERS = {"id": "int", "customer_id": "int", "total": "int", "region": "text"}
FILTERED_BY_A_JOIN = {name: f"id IN (SELECT id FROM {name} WHERE {FILTERS[name]}\n)" for name in FILTERS}
SELECTS = [
    "SELECT o.id, c.id FROM orders o LEFT JOIN customers c ON c.id = o.customer_id WHERE {} AND {}",
    "SELECT o.id, c.id FROM orders o FULL JOIN customers c ON c.id = o.customer_id WHERE {} AND {}",
    "SELECT o.id, c.id FROM orders o, customers c WHERE {} OR {}",
    "SELECT c.id, (SELECT max(total) FROM orders o WHERE {} AND {}) FROM customers c",
    "SELECT c.id, (SELECT count(*) FROM orders o, customers c WHERE {} AND {}) FROM customers c",
    "SELECT o.id, c.id FROM orders o(total, customer_id, region, id), customers c WHERE {} AND {}",
    "SELECT o.id, c.id FROM (SELECT -id AS id, total, 1 AS customer_id FROM orders) o, customers c WHERE {} AND {}",
]
CONDITIONS = st.sampled_from(
    "o.id = 6;o.id > -1;3 < c.id;total BETWEEN 10 AND 170;o.id IN (0, 2, 17);o.customer_id = c.id;c.id IS NULL;"
    "c.region = 'east';c.region <> 'it''s {0}';NOT o.id = 1;o.id % 2 = 0;(total >= 60 AND c.id <= 3)".split(";")
)


@pytest.fixture(scope="module")
def pair():
    with paired(Dialect.POSTGRES) as pair:
        yield pair


def admitted(pair, sql, filters=FILTERS):
    types = {"orders": ORDERS, "customers": {"id": "int", "region": "text"}}
    details = [
        Column(TableName(pair.schema, table), name, "", False, family)
        for table in types
        for name, family in types[table].items()
    ]
    return pair.scope(row_filter=filters).admit(sql, ATTRIBUTES, DatabaseSchema({}, details=details))


@settings(max_examples=400)
@given(
    st.builds(str.format, st.sampled_from(SELECTS), CONDITIONS, CONDITIONS) | QUERIES,
    st.sampled_from([FILTERS, FILTERED_BY_A_JOIN]),
)
def test_results_are_those_of_the_permitted_rows(pair, sql, filters):
    assert Counter(pair.everything(admitted(pair, sql, filters))) == Counter(pair.permitted(sql))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM orders WHERE id = 2 AND 1 / (total - 20) = 7",
        "SELECT id FROM (SELECT id, 1 / (total - 20) AS total FROM orders) orders WHERE orders.total = 7",
        "SELECT id FROM (SELECT id, 1 / (total - 20) AS total FROM orders) t WHERE total = 7",
        "SELECT total FROM orders GROUP BY total HAVING 1 / (total - 20) = 7",
        "SELECT 1 FROM (SELECT 1 / (total - 20) AS id FROM orders) t JOIN (SELECT 7 AS id) u USING (id)",
        "SELECT id FROM orders WHERE id = 2 AND EXISTS (SELECT 1 LIMIT -id)",
    ],
)
def test_a_condition_that_could_fail_stays_outside_the_fence(pair, sql):
    assert "OFFSET 0" in (scoped := admitted(pair, sql))
    assert pair.everything(scoped) == []


def test_plain_conditions_reach_the_table(pair):
    assert "OFFSET 0" not in admitted(pair, "SELECT 1 FROM orders o JOIN customers c ON c.id = o.customer_id")
    assert '"id" = 6 OFFSET 0' in admitted(pair, "SELECT 1 FROM orders WHERE id = 6 AND lower(region) = 'east'")
