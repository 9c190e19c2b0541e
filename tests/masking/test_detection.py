import pytest

from benchmarks.accuracy import score
from pillion.masking import styles
from pillion.masking.detectors.patterns import PatternDetector
from pillion.masking.finder import Finder
from pillion.masking.formats.plain import mask_plain
from pillion.masking.masker import Masker
from pillion.masking.spans import Kind
from tests.support.needs import corpus

EVERY_KIND = Finder(tuple(Kind))
PRESIDIOS_RECALL = {"phone": 35, "email": 27, "card": 55, "iban": 11, "us_ssn": 6}


def spans(text):
    return [(span.start, span.end) for span in EVERY_KIND.find(text)]


def test_typed_values_are_hidden_and_look_alikes_left():
    result = score(spans, corpus("mask/typed-dev.jsonl"))

    assert result.hidden.total() >= 0.99 * result.values.total()
    assert result.touched <= 0.01 * result.look_alikes


def test_recall_on_the_public_set_is_at_least_presidios():
    result = score(spans, corpus("mask/public-dev.jsonl"))

    assert all(result.hidden[kind] >= floor for kind, floor in PRESIDIOS_RECALL.items())


def test_clean_payloads_get_few_false_masks():
    bodies = [case["body"] for case in corpus("mask/clean-dev.jsonl")]

    assert sum(len(spans(body)) for body in bodies) <= 3 * sum(len(body.encode()) for body in bodies) / 1e6


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("电话13800138000，谢谢", "电话138****8000，谢谢"),
        ("１３８００１３８０００", "138****8000"),
        ("write to nia@mail.example.", "write to n***@mail.example."),
        ("4111 1111 1111 1111", "************1111"),
        ("GB82 WEST 1234 5698 7654 32", "GB****************5432"),
        ("SSN 078-05-1120", "SSN ***-**-1120"),
        ("身份证11010519491231002X", "身份证110***********002X"),
        ("password=hunter2!", "password=********"),
        ("order 13800138000 of 2026-12-25 for 0.4111111111111111", None),
        ("Ada\n13800138000\n4111111111111111", "Ada\n138****8000\n************1111"),
        ("next\ntoken: a1B2c3D4e5F6g7H8", "next\ntoken: ********"),
        ("Thanks for the order. 13800138000", "Thanks for the order. 138****8000"),
        ("已收到订单。13800138000", "已收到订单。138****8000"),
        ("Order No. 13800138000", None),
        ("password: k9&x;Lm2 and", "password: ******** and"),
        ("password=k9&xL&user=ada", "password=********&user=ada"),
        ("Pwd=k9;xL;Initial Catalog=shop;", "Pwd=********;Initial Catalog=shop;"),
        ("password: correcthorsebattery\n", "password: ********\n"),
        ("password: something you know", None),
        ("curl -s -u ada:hunter2 localhost", "curl -s -u ada:******** localhost"),
        ("mysql -u root -phunter2 shop", "mysql -u root -p******** shop"),
        ("mysql -u root -p shop; docker run -u 1000:1000 -p80:80", None),
        ('{"name": "DB_PASSWORD", "value": "a b c"}', '{"name": "DB_PASSWORD", "value": "********"}'),
        ("- name: DB_PASSWORD\n  value: hunter2", "- name: DB_PASSWORD\n  value: ********"),
        ("邮箱：张三@mail.example", "邮箱：***@mail.example"),
        ("感谢@li.wei", None),
        ("营业额为13800138000，合13800138000元", None),
        ("13800138000 dollars", None),
        ("256 512 1024", None),
        ("password = req.body.password2", None),
        ("secret: my-tls-cert-2024", None),
        ("ssh -p 22 deploy@host.example", None),
    ],
)
def test_each_kind_has_its_partial_form(text, masked):
    assert mask_plain(Masker(EVERY_KIND, styles.partial), text) == (masked or text)


def test_a_pattern_that_would_stall_a_backtracking_engine_does_not():
    assert PatternDetector("x", r"(a+)+b")("a" * 100_000) == []
