import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pillion.masking.bodies import mask_body
from pillion.masking.streams.body import BodyStream
from pillion.masking.streams.messages import MessageStream
from pillion.masking.streams.text import TextStream
from pillion.masking.tokens import Tokens
from pillion.policy.data_scope import Mask
from pillion.protocols.models.providers import following_deltas
from pillion.wire.headers import MediaType
from tests.support.needs import corpus

RULE = Mask.model_validate({"response": "all", "fields": "name", "patterns": {"staff": r"EMP \d{4}"}})
MASKER = following_deltas(RULE.masker(RULE.response, Tokens({b"test": bytes(64)})))
KEY_BLOCK = "-----BEGIN RSA PRIVATE KEY-----\n" + "MIIEpAIBAAKCAQEA7\n" * 30 + "-----END RSA PRIVATE KEY-----"
RECORD = {
    "name": "Ada",
    "to": ["nia@mail.example", 13800138000],
    "note": '手机 138 0013 8000 "x", {y}',
    "n": {"name": [1, 2]},
}
BODIES = {
    "text/plain": f'电话１３８００１３８０００, EMP 1234 or +44 7700 900123.\nname: Ada L\n{KEY_BLOCK} password: "a b c d" nia%40mail.example',
    "application/json": json.dumps([RECORD] * 2),
    "application/x-ndjson": (json.dumps(RECORD, ensure_ascii=False) + "\n") * 2,
    "text/csv": 'name,phone\n"Ada\nL",5550123\nBo,13800138000',
    "text/event-stream": f": 13800138000\r\n\r\nid: 1\r\ndata: {json.dumps(RECORD)}\r\n\r\ndata: a\ndata: nia@mail.example\n\n",
}  # fmt: skip


def in_pieces(body, media, size_or_cuts):
    cuts = range(0, len(body), size_or_cuts) if isinstance(size_or_cuts, int) else [0, *sorted(size_or_cuts)]
    stream = BodyStream(MASKER, media, 10**6)
    pieces = (body[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True))
    return b"".join(map(stream.feed, pieces)) + stream.feed(b"", final=True)


@pytest.mark.parametrize("media", BODIES)
@given(st.integers(1, 9) | st.lists(st.integers(0, 700), max_size=6))
def test_a_body_is_masked_the_same_wherever_it_is_cut(media, cuts):
    body = BODIES[media].encode()

    assert in_pieces(body, MediaType(media), cuts) == mask_body(MASKER, body, MediaType(media)) != body


@pytest.mark.parametrize("name", ["typed-dev", "public-dev"])
def test_the_corpus_is_masked_the_same_a_character_at_a_time(name):
    masker = Mask.model_validate({"response": "all"}).masker(("all",), Tokens({b"test": bytes(64)}))

    def streamed(text):
        stream = TextStream(masker)
        return "".join(map(stream.feed, text)) + stream.feed("", final=True)

    texts = [case["text"] for case in corpus(f"mask/{name}.jsonl")]
    assert [text for text in texts if streamed(text) != TextStream(masker).feed(text, final=True)] == []


@pytest.mark.parametrize(
    ("text", "passed"),
    [("Hello there, ", "Hello there, "), ("你好", "你好"), ("call 138 00", "call "), ("mail nia@ma", "mail ")],
)
def test_only_what_could_start_a_value_is_held_back(text, passed):
    assert TextStream(MASKER).feed(text) == passed


@pytest.mark.parametrize(
    ("media", "text"),
    [
        ("text/csv", "2025;name\r\nx;Ada\r\ny;Ada\r\n"),
        ("text/csv", "name\nAda\nAda, L\n"),
        ("text/csv", "phone\n5550123\n5550123\n"),
        ("text/plain", "Report\n\nid,name\n1,Ada\n2,Ada"),
        ("text/plain", "id,name\n1,Ada\n" + KEY_BLOCK.replace("MIIE", "AdaE") + "\n"),
        ("text/plain", "[1] call 13800138000\nname: Ada\n"),
        ("text/plain", "[2026-01-02] name: Ada\n"),
        ("application/json", '[{"name": "phone", "value": "5550123"}, {"key": "password", "value": "Ada L"}]'),
    ],
)
def test_a_label_reaches_its_value_wherever_the_body_is_cut(media, text):
    body = text.encode()
    whole = mask_body(MASKER, body, MediaType(media))

    assert b"Ada" not in whole
    assert b"5550123" not in whole
    assert {in_pieces(body, MediaType(media), cuts) for cuts in (1, *([n] for n in range(len(body))))} == {whole}


def chat_deltas(deltas):
    stream = MessageStream(MASKER, 10**6)
    fed = [each for delta in deltas for each in stream.feed(None, json.dumps({"choices": [{"delta": delta}]}))]
    return [json.loads(message)["choices"][0]["delta"] for _, message in (*fed, *stream.flush())]


def test_a_transcript_is_joined_over_its_deltas():
    deltas = chat_deltas({"audio": {"transcript": piece}} for piece in ("call 13800", "138000"))

    assert "".join(delta["audio"]["transcript"] for delta in deltas) == "call 138****8000"


def test_structured_output_stays_json():
    deltas = chat_deltas({"content": piece} for piece in '{"to": 13800138000, "name": "Ada"}')

    assert json.loads("".join(delta["content"] for delta in deltas)) == {"to": "138****8000", "name": "***"}
