import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pillion.authoring.yaml_edits import is_same, with_data
from pillion.policy.files import File
from pillion.policy.yaml_source import read_yaml
from pillion.wire import exact_json
from pillion.wire.documents import dig

TEXT = """\
# 订单 rules
version: 1   # always

capabilities:
    # The first.
    one:
        description: "Reads # things"   # trailing
        params: &line {line: {type: integer}}
        query: >   # folded
          SELECT 1
          FROM t

        roles:
        - a   # why a
        - b
    base: &base
        roles: [a]
        limit: {qps: 0.50}
    two:
        <<: *base
        params: *line   # shared
    three: {roles: [a],   # inside
            when: "x"}
flows:
# the end
"""
COMMENTS = [
    "# 订单 rules",
    "# always",
    "# The first.",
    "# trailing",
    "# folded",
    "# why a",
    "# shared",
    "# inside",
    "# the end",
]


def changed(text, path, value):
    data = copy.deepcopy(exact_json.loads(exact_json.dumps(read_yaml("a", text.encode()).data)))
    parent = dig(data, *path[:-1])
    parent.pop(path[-1]) if value is None else parent.update({path[-1]: value})
    return with_data(File("a", text.encode()), data).content.decode(), data


def paths(data, path=()):
    for key, value in data.items():
        yield (*path, key)
        yield from paths(value, (*path, key)) if isinstance(value, dict) else ()


TEXTS = st.text() | st.sampled_from(
    ["no", "010", "1e3", "a: b", "<<", "{{ x }}", " a", "#", "*a", "a\nb\n", "~", "1_0"]
)
VALUES = st.recursive(
    st.booleans() | st.integers(-(10**30), 10**30) | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(TEXTS.filter(lambda key: key != "<<"), inner, max_size=3)
    ),
    max_leaves=12,
)
PATHS = st.sampled_from(list(paths(read_yaml("a", TEXT.encode()).data)))


@given(PATHS, st.booleans(), VALUES)
def test_any_value_can_be_put_anywhere_and_no_comment_is_lost(path, beside, value):
    text, data = changed(TEXT, (*path[:-1], "new") if beside else path, value)
    assert is_same(read_yaml("a", text.encode()).data, data)
    assert [each for each in COMMENTS if each not in text] == []


@given(PATHS)
def test_any_key_can_be_removed(path):
    text, data = changed(TEXT, path, None)
    assert is_same(read_yaml("a", text.encode()).data, data)


def test_only_the_edited_line_changes():
    assert changed(TEXT, ("capabilities", "one", "description"), "查询")[0] == TEXT.replace('"Reads # things"', "查询")


@pytest.mark.parametrize(
    "saved", [lambda text: "\ufeff" + text, lambda text: text.replace("\n", "\r\n"), lambda text: f"---\n{text}...\n"]
)
def test_a_file_keeps_the_way_it_was_saved(saved):
    edit = ("capabilities", "base", "when"), "args.a > 1"
    assert changed(saved(TEXT), *edit)[0] == saved(changed(TEXT, *edit)[0])


def test_a_file_in_json_can_be_edited():
    assert changed('{"version": 1}', ("agents",), {"a": {}})[0] == "version: 1\nagents:\n  a: {}\n"
