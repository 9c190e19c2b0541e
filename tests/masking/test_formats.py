import csv
import io
import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pillion.masking import styles
from pillion.masking.bodies import mask_body
from pillion.masking.fields import Fields
from pillion.masking.finder import Finder
from pillion.masking.masker import Masker
from pillion.masking.spans import Kind
from pillion.wire.errors import Unreadable
from pillion.wire.headers import MediaType

MASKER = Masker(Finder(tuple(Kind)), styles.partial, Fields(["name", "buyer.city"]))
PHONE, MASKED = "13800138000", "138****8000"


def masked(text, media="", charset=None):
    return mask_body(MASKER, text.encode(charset or "utf-8"), MediaType(media, charset)).decode(charset or "utf-8")


@pytest.mark.parametrize("media", ["", "application/json", "text/plain", "image/png"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": 13800138000, "b": 1.10, "c": 123456789012345678901234567890}', '{"a": "138****8000", "b": 1.10, "c": 123456789012345678901234567890}'),
        ('{"13800138000": "\\u0031\\u00338\\u00300138000"}', '{"138****8000": "138****8000"}'),
        ('{"s": "{\\"t\\": 13800138000}"}', '{"s": "{\\"t\\": \\"138****8000\\"}"}'),
        ('{"Name": {"first": "Ada"}, "buyer": [{"city": "Hull"}], "city": "York"}', '{"Name": {"first": "***"}, "buyer": [{"city": "***"}], "city": "York"}'),
        ('{"name":"Ada"}\n{"name":"Bo"}\n', '{"name":"***"}\n{"name":"***"}\n'),
        ('cb({"buyer": {"city": "Hull"}})', 'cb({"buyer": {"city": "***"}})'),
        ('id,Name,Phone\r\n1,"Ada, Countess",5550123\r\n', 'id,Name,Phone\r\n1,"***",*****23\r\n'),
        ("\ufeffReport\n\nname;note\nAda;13800138000\n", "\ufeffReport\n\nname;note\n***;138****8000\n"),
        ("2025,name,1st\nx,Ada,y\n", "2025,name,1st\nx,***,y\n"),
        ("2025\tname\nx\tAda\n", "2025\tname\nx\t***\n"),
        ('"a,b,c";name\nx;Ada\n', '"a,b,c";name\nx;***\n'),
        ("name\nAda\nLovelace, Ada\n", "name\n***\n***\n"),
        ("[1] call 13800138000\nname: Ada", "[1] call 138****8000\nname: ***"),
        ("[2026-01-02] name=Ada", "[2026-01-02] name=***"),
        ('{"a": 1} call 138 0013 8000\nname: Ada', '{"a": 1} call 138****8000\nname: ***'),
        ("[1, null, 13800138000]\n[2]\n", '[1, null, "138****8000"]\n[2]\n'),
        ('<r><x:name>Ada</x:name><u name="Bo" t="13800138000"/></r>', '<r><x:name>***</x:name><u name="***" t="138****8000"/></r>'),
        ("<p>nia&#64;mail.example 138<b>0013</b>8000</p>", "<p>n***@mail.example 138****8000<b></b></p>"),
        ('<form><input name="name" value="Ada"><p>kept</p></form>', '<form><input name="name" value="***"><p>kept</p></form>'),
        ("to=nia%40mail.example&name=Ada+L&n=1", "to=n***@mail.example&name=***&n=1"),
        ('data: {"name": "Ada"}\n\n', 'data: {"name": "***"}\n\n'),
    ],
    ids=lambda value: value[:24],
)  # fmt: skip
def test_a_format_is_read_for_what_it_is_whatever_it_claims(text, expected, media):
    assert masked(text, media) == expected


@pytest.mark.parametrize("charset", ["gbk", "utf-16", "utf-16-be"])
def test_a_declared_charset_is_kept(charset):
    assert masked(f"手机：{PHONE}", "text/plain", charset) == f"手机：{MASKED}"


def test_a_false_charset_is_no_way_round():
    assert mask_body(MASKER, f"{PHONE} ".encode(), MediaType("text/plain", "utf-16")) == f"{MASKED} ".encode()


@pytest.mark.parametrize("body", [b"\x89PNG\r\n\x1a\n\0", PHONE.encode("utf-16-le"), "手机".encode("gbk")])
def test_what_is_not_text_cannot_be_masked(body):
    with pytest.raises(Unreadable):
        mask_body(MASKER, body, MediaType())


WORDS = st.lists(st.sampled_from([PHONE, "plain", '"', "\\", "é", "中", ",", "<", "&", "\n"]), max_size=4).map(" ".join)
DOCUMENTS = st.recursive(
    WORDS | st.integers(-999, 999) | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("abc"), inner),
)


@given(DOCUMENTS, st.booleans())
def test_json_stays_valid_and_loses_only_its_values(document, escaped):
    text = json.dumps([document], ensure_ascii=escaped)

    assert json.loads(masked(text)) == json.loads(text.replace(PHONE, MASKED))


@given(st.lists(st.tuples(WORDS, WORDS), min_size=1))
def test_csv_and_xml_stay_valid(rows):
    written, root = io.StringIO(), ElementTree.Element("rows")
    csv.writer(written).writerows([("name", "note"), *rows])
    for name, note in rows:
        ElementTree.SubElement(root, "row", name=name).text = note
    expected = [["***" if name else "", note.replace(PHONE, MASKED)] for name, note in rows]

    assert list(csv.reader(io.StringIO(masked(written.getvalue()))))[1:] == expected
    parsed = ElementTree.fromstring(masked(ElementTree.tostring(root, "unicode")))
    assert [[row.get("name"), row.text or ""] for row in parsed] == expected
