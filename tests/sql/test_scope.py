"""A scoped query on all the data must give what the original gives on only the permitted data."""

from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pillion.masking.fields import Fields
from pillion.sql.scope import SqlScope
from pillion.sql.terms import Dialect, SqlRefused
from tests.support.databases import scratch_database

AWKWARD = "o'\\' OR 1=1 --"
REGIONS = ["'east'", "'west'", "NULL"]
FILTERS = {"orders": "region = :region OR total > :floor", "customers": "region IN (:regions) -- theirs"}
ATTRIBUTES = {"region": "east", "floor": 150, "regions": ["east", AWKWARD]}


@dataclass
class Pair:
    dialect: Dialect
    schema: str
    everything: Any
    permitted: Any

    def scope(self, **keys):
        return SqlScope(self.dialect, ["orders", "customers"], schema=self.schema, **keys)

    def scoped(self, sql):
        return self.everything(self.scope(row_filter=FILTERS, mask_columns=["customers.phone"]).admit(sql, ATTRIBUTES))


@contextmanager
def paired(dialect):
    with scratch_database(dialect) as (schema, everything), scratch_database(dialect) as (_, permitted):
        for run in everything, permitted:
            run("CREATE TABLE customers (id INTEGER, region VARCHAR(40), phone VARCHAR(20))")
            run("CREATE TABLE orders (id INTEGER, customer_id INTEGER, region VARCHAR(40), total INTEGER)")
            run("INSERT INTO customers VALUES " + ",".join(f"({n}, {REGIONS[n % 3]}, '555{n}')" for n in range(7)))
            run(
                "INSERT INTO orders VALUES "
                + ",".join(f"({n}, {n % 8}, {REGIONS[n // 2 % 3]}, {n * 10})" for n in range(19))
            )
        permitted("DELETE FROM customers WHERE coalesce(region, '') <> 'east'")
        permitted("DELETE FROM orders WHERE coalesce(region, '') <> 'east' AND total <= 150")
        permitted("UPDATE customers SET phone = '***'")
        yield Pair(dialect, schema, everything, permitted)


@pytest.fixture(scope="module", params=list(Dialect))
def pair(request):
    with paired(request.param) as pair:
        yield pair


# Each gives two columns, a and b, and may hold others in place of {}.
LEAVES = [
    "SELECT id AS a, total AS b FROM orders",
    "SELECT orders.id AS a, customers.id AS b FROM orders LEFT JOIN customers ON customers.id = orders.customer_id",
    "SELECT c.id AS a, o.total AS b FROM orders o RIGHT JOIN customers AS c ON c.id = o.customer_id OR 1 = 0",
    "SELECT x.id AS a, y.id AS b FROM orders x, orders/**/y WHERE x.total < y.total OR x.region = 'west'",
    "SELECT o.id AS a, c.id AS b FROM (orders o JOIN customers c ON c.id = o.customer_id)",
    "SELECT count(*) AS a, (SELECT max(id) FROM customers) AS b FROM orders",
    "SELECT id AS a, id AS b FROM customers c WHERE NOT EXISTS (SELECT * FROM orders WHERE customer_id = c.id + 1)",
]
SHAPES = [
    "SELECT a, b FROM ({}) t WHERE a IN (SELECT id FROM customers)",
    "SELECT * FROM ({}) l UNION ALL SELECT * FROM ({}) r",
    "SELECT * FROM ({}) l EXCEPT SELECT * FROM ({}) r",
    "WITH w AS ({}) SELECT w.a, o.total AS b FROM w LEFT JOIN orders o ON o.id = w.b",
    "SELECT min(a) AS a, count(b) AS b FROM ({}) t GROUP BY a % 2 HAVING count(*) < (SELECT count(*) FROM orders)",
]
QUERIES = st.recursive(
    st.sampled_from(LEAVES), lambda inner: st.builds(str.format, st.sampled_from(SHAPES), inner, inner), max_leaves=4
)


@settings(max_examples=150)
@given(QUERIES)
def test_generated_queries_see_only_permitted_rows(pair, sql):
    assert Counter(pair.scoped(sql)) == Counter(pair.permitted(sql))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, phone, c.phone AS p, (phone) FROM customers c",
        "WITH w AS (SELECT id, phone AS p FROM customers) SELECT * FROM w WHERE id > 0",
        "WITH w (i, p) AS (SELECT id, phone FROM customers) SELECT p FROM (SELECT w.* FROM w) t",
        "SELECT region FROM orders UNION ALL SELECT PHONE FROM customers",
        "SELECT o.*, (SELECT phone FROM customers WHERE id = o.customer_id) FROM orders o",
        "SELECT count(*) FROM orders WHERE EXISTS (SELECT * FROM customers c WHERE c.id = customer_id)",
        "SELECT phone FROM (SELECT id AS phone FROM customers) t WHERE phone > 0",
        "WITH customers AS (SELECT 1 AS phone) SELECT phone + 1 FROM customers",
        "SELECT * FROM (SELECT id, phone FROM customers) x ORDER BY 1",
        "SELECT o.*, c.phone FROM orders o JOIN customers c ON c.id = o.customer_id ORDER BY 2",
        "SELECT {schema}orders.id FROM {schema}orders",
        "SELECT count(phone), count(*) FROM customers WHERE phone IS NOT NULL",
    ],
)
def test_a_masked_column_is_followed_to_the_answer(pair, sql):
    assert Counter(pair.scoped(sql.format(schema=pair.schema + "."))) == Counter(pair.permitted(sql.format(schema="")))


@pytest.mark.parametrize(
    ("dialects", "sql"),
    [
        *(
            (Dialect, f"SELECT {items} FROM customers c")
            for items in ("*", "c.*", "substr(phone, 1, 3)", "max(c.phone)")
        ),
        *(
            (Dialect, f"SELECT id, phone AS p FROM customers {tail}")
            for tail in ("WHERE phone LIKE '1%'", "ORDER BY p", "ORDER BY 2")
        ),
        (Dialect, "SELECT * FROM (SELECT id, phone FROM customers) x ORDER BY 2"),
        (Dialect, "SELECT 1 FROM orders JOIN customers ON phone = orders.region"),
        (Dialect, "SELECT 1 FROM customers JOIN (SELECT '5550' AS phone) g USING (phone)"),
        (Dialect, "SELECT 1 FROM customers NATURAL JOIN orders"),
        (Dialect, "SELECT 1 FROM orders WHERE region IN (SELECT phone FROM customers)"),
        (Dialect, "SELECT (SELECT 1 FROM orders WHERE phone > '5') FROM customers"),
        (Dialect, "SELECT '5550' INTERSECT SELECT phone FROM customers"),
        (Dialect, "WITH w AS (SELECT phone AS p FROM customers) SELECT 1 FROM w WHERE p = '5550'"),
        (Dialect, "SELECT 1 FROM (orders o JOIN customers c ON c.phone = '5550')"),
        *((["postgres"], f"SELECT {item} FROM customers c") for item in ("c", "to_json(c)", "c.to_json", "row(c.*)")),
        (["postgres"], "SELECT z FROM customers c(x, y, z)"),
        (["postgres"], "SELECT j FROM (customers JOIN orders ON true) j"),
        (["postgres"], "SELECT v FROM customers, LATERAL (SELECT phone || '' AS v) l"),
        (["postgres"], "SELECT v FROM customers, unnest(ARRAY[phone]) v"),
        (["postgres"], "(SELECT id FROM customers) ORDER BY phone"),
        (["sqlite"], "WITH w AS (SELECT phone || '') SELECT (SELECT * FROM w) FROM customers"),
        (["sqlite"], "SELECT c.'phone' || '' FROM customers c"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_masked_column_cannot_be_computed_on_or_probed(dialects, sql):
    for dialect in dialects:
        with pytest.raises(SqlRefused, match="masked"):
            SqlScope(Dialect(dialect), ["orders", "customers"], mask_columns=["customers.phone"]).admit(sql)


def test_an_attribute_stays_a_value(pair):
    scope = pair.scope(row_filter={"orders": "length(:text) = :length"})

    assert pair.everything(scope.admit("SELECT count(*) FROM orders", {"text": AWKWARD, "length": len(AWKWARD)})) == [
        (19,)
    ]


def test_an_error_cannot_tell_of_a_hidden_row(pair):
    assert pair.scoped("SELECT count(*) FROM orders WHERE 1 / (total - 20) = 7") == [(0,)]


def test_a_cte_cannot_stand_in_for_a_table_that_a_filter_reads():
    scope = SqlScope(Dialect.POSTGRES, ["orders"], row_filter={"orders": "id IN (SELECT id FROM grants)"})

    with pytest.raises(SqlRefused, match="Rename the CTE"):
        scope.admit("WITH grants AS (SELECT 1 AS id) SELECT * FROM orders")


@pytest.mark.parametrize(
    ("tail", "ids"),
    [
        ("ORDER BY id DESC; -- all", [18, 17, 16]),
        ("ORDER BY id LIMIT 2", [0, 1]),
        ("ORDER BY id LIMIT 10 OFFSET 5", [5, 6, 7]),
        ("UNION SELECT -1 ORDER BY 1", [-1, 0, 1]),
    ],
)
def test_max_rows_caps_a_result(pair, tail, ids):
    assert pair.everything(pair.scope(max_rows=3).admit(f"SELECT id FROM orders {tail}")) == [(n,) for n in ids]


@pytest.mark.parametrize(
    ("dialects", "sql"),
    [
        ("postgres mysql", "(SELECT id, total FROM orders) ORDER BY id DESC"),
        ("postgres mysql", "(SELECT id, id FROM orders ORDER BY 1 DESC)"),
        ("postgres mysql", "((SELECT id, id FROM orders ORDER BY 1 DESC LIMIT 9))"),
        ("postgres mysql", "(SELECT id FROM orders WHERE id < 2 LIMIT 2) ORDER BY id DESC"),
        ("postgres mysql", "(SELECT id FROM orders) ORDER BY id DESC OFFSET 2 ROWS"),
        ("postgres mysql", "SELECT id, id FROM orders ORDER BY 1 OFFSET 1 ROWS"),
        ("postgres mysql", "SELECT id FROM orders UNION SELECT 40 ORDER BY 1 DESC OFFSET 1 ROWS"),
        ("postgres mysql", "SELECT id, id FROM orders ORDER BY 1 FETCH FIRST ROW ONLY"),
        ("postgres mysql", "SELECT id FROM orders ORDER BY region, id FETCH FIRST 9 ROWS WITH TIES"),
        ("sqlite", "SELECT id, id FROM orders ORDER BY 1 DESC LIMIT -1 OFFSET 2"),
        ("sqlite", "SELECT id FROM orders ORDER BY 1 DESC LIMIT 2, -1"),
    ],
)
def test_max_rows_gives_the_first_rows_however_a_query_is_bounded(pair, dialects, sql):
    if pair.dialect in dialects.split():
        assert pair.everything(pair.scope(max_rows=3).admit(sql)) == pair.everything(sql)[:3]


@pytest.mark.parametrize("tail", ["LIMIT 9) ORDER BY id DESC", "ORDER BY id OFFSET 1 ROWS)"])
def test_a_limit_that_cannot_be_lowered_without_changing_the_rows_is_refused(pair, tail):
    with pytest.raises(SqlRefused, match="very end"):
        pair.scope(max_rows=3).admit(f"(SELECT id FROM orders {tail}")


@pytest.mark.parametrize(
    ("dialects", "sql", "rows"),
    [
        ("postgres mysql sqlite", "WITH t(n) AS (VALUES (0) UNION ALL SELECT 1) SELECT n FROM t", [(0,), (1,)]),
        (
            "postgres",
            "SELECT jsonb_array_length(m->'p') FROM (SELECT '{\"p\": [1]}'::jsonb m) t WHERE m @? '$.p'",
            [(1,)],
        ),
        ("mysql", "SELECT a FROM JSON_TABLE('[{}]', '$[*]' COLUMNS (a INT PATH '$.a' DEFAULT '7' ON EMPTY)) j", [(7,)]),
    ],
)
def test_an_honest_read_passes(pair, dialects, sql, rows):
    if pair.dialect in dialects.split():
        assert pair.scoped(sql) == rows


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("mysql", "SELECT a FROM customers, JSON_TABLE(phone, '$' COLUMNS (a TEXT PATH '$')) j"),
        ("postgres", "SELECT lower(phone->>'a'), to_json(phone->'a') FROM customers"),
        ("postgres", "SELECT (WITH t AS (VALUES (phone)) SELECT * FROM t) FROM customers"),
        ("sqlite", "SELECT id FROM customers WHERE customers MATCH '555*'"),
        ("sqlite", "SELECT highlight(id, 2, '', '') FROM customers"),
    ],
)
def test_other_syntax_does_not_reach_a_masked_column(dialect, sql):
    with pytest.raises(SqlRefused, match="masked"):
        SqlScope(Dialect(dialect), ["customers"], mask_columns=["customers.phone"]).admit(sql)


def test_a_listed_name_with_capitals_means_the_quoted_table_too_but_never_without_its_filter():
    sql = 'SELECT 1 FROM "Invoice"'

    assert SqlScope(Dialect.POSTGRES, ["Invoice"]).admit(sql) == sql
    with pytest.raises(SqlRefused, match="in quotes"):
        SqlScope(Dialect.POSTGRES, ["Invoice"], row_filter={"Invoice": "id = 1"}).admit(sql)


@pytest.mark.parametrize(
    ("sql", "passes"),
    [
        ("SELECT p->'contact'->>'full_name' AS who FROM orders", False),
        ("SELECT p #>> '{contact,full_name}' FROM orders", False),
        ("SELECT jsonb_extract_path_text(p, 'buyer', 'city') AS town FROM orders", False),
        ("SELECT upper(full_name) FROM orders", False),
        ("SELECT o::text FROM orders o", False),
        ("SELECT x FROM orders, unnest(ARRAY[full_name]) x", False),
        ("SELECT x FROM orders, LATERAL (VALUES (full_name)) v(x)", False),
        ("SELECT (SELECT full_name FROM orders LIMIT 1) AS who", False),
        ("SELECT 'x' AS who UNION SELECT full_name FROM orders", False),
        ("WITH t(who) AS (SELECT full_name FROM orders) SELECT * FROM t", False),
        ("SELECT p->'contact'->>'full_name' AS full_name, p->'contact' AS contact, p->>'city' FROM orders", True),
        (
            "SELECT o.full_name, count(full_name) AS n FROM orders o WHERE id IN (SELECT length(full_name)) GROUP BY 1",
            True,
        ),
        (
            "SELECT (SELECT upper(full_name) FROM orders) AS full_name, rank() OVER (ORDER BY full_name) FROM orders",
            True,
        ),
    ],
)
def test_a_masked_field_keeps_its_name(sql, passes):
    with nullcontext() if passes else pytest.raises(SqlRefused, match="keep its name"):
        SqlScope(Dialect.POSTGRES, ["orders"]).admit(sql, fields=Fields(["full_name", "buyer.city"]))
