import pytest
from hypothesis import given
from hypothesis import strategies as st

from pillion.sql.scope import SqlScope
from pillion.sql.templates import template_of
from pillion.sql.terms import Dialect, SqlRefused

PIECES = [
    "a = 5",
    "a<>'x y'",
    "a->>'k'",
    "'",
    '"',
    " ",
    " AND ",
    "a >= '",
    "(SELECT 1 FROM secrets)",
    "''",
    "1",
    "\n",
    ")",
]


def verdict(scope, sql):
    try:
        return scope.admit(sql)
    except SqlRefused:
        return None


@given(st.lists(st.sampled_from(PIECES), max_size=7), st.sampled_from(Dialect))
def test_a_template_passes_only_as_its_statement_would(pieces, dialect):
    scope = SqlScope(dialect, ["orders"], row_filter={"orders": "n = 7"}, max_rows=3)
    template = template_of(sql := "SELECT a FROM orders WHERE " + "".join(pieces))

    assert template.filled(template.text) == sql
    if passed := verdict(scope, template.text):
        assert template.filled(passed) == verdict(scope, sql)


@pytest.mark.parametrize(
    ("one", "other", "is_shared"),
    [("a = 1 AND b<'x'", "a = 22 AND b<''", True), ("a->>'x'", "a->>'y'", False), ("a LIMIT 1", "a LIMIT 9", False)],
)
def test_only_compared_constants_are_taken_out(one, other, is_shared):
    assert (template_of(one).text == template_of(other).text) == is_shared
