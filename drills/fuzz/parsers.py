"""`python -m drills.fuzz.parsers TARGET [libFuzzer's options]` fuzzes one of the parsers that Pillion wrote."""

import hashlib
import json
import re
import sys
import zlib
from contextlib import suppress
from urllib.parse import parse_qsl, unquote, urlsplit

import atheris

with atheris.instrument_imports(
    include=["pillion.wire", "pillion.masking", "pillion.policy.patterns", "pillion.policy.index", "pillion.protocols"]
):
    from pillion.masking import styles
    from pillion.masking.bodies import mask_body
    from pillion.masking.fields import Fields
    from pillion.masking.finder import Finder
    from pillion.masking.masker import Masker
    from pillion.masking.spans import Kind
    from pillion.masking.streams.body import BodyStream
    from pillion.policy.index import matches
    from pillion.policy.patterns import UrlPattern
    from pillion.protocols.git.lines import PushHead
    from pillion.protocols.git.objects import commit_in, unpack
    from pillion.protocols.grpc.framing import Unframer, framed
    from pillion.protocols.postgres.messages import Binding, Body, columns_in, data_row, message, split
    from pillion.wire import exact_json
    from pillion.wire.arguments import Arguments
    from pillion.wire.documents import leaves
    from pillion.wire.errors import Unreadable
    from pillion.wire.events import EventSplitter, data_of, with_data
    from pillion.wire.headers import Headers, MediaType
    from pillion.wire.url import Url

MASKERS = [Masker(Finder(tuple(Kind)), styles.partial, Fields(fields)) for fields in ((), ["name", "a.b"])]
MEDIA = [
    "application/json",
    "text/plain",
    "text/csv",
    "text/html",
    "application/x-www-form-urlencoded",
    "text/event-stream",
]
# A byte from 0x80 up stands for one of these, so that the fuzzer need not find them letter by letter.
WORDS = [
    *'% %2e %2F %25 %5c .. /./ ;x ** * {a} {b} [::1] :80 0x7f.1 @ xn-- ü 汉 ％ \ufeff \u2028 \\u0040 \\n \\" &amp; &#64; %40'.split(),
    *[
        "13800138000",
        "4111 1111 1111 1111",
        "ada@mail.example",
        "DE89370400440532013000",
        "536-90-4399",
        "+49 30 1234567",
    ],
    *[
        '"name":',
        '{"a":{"b":',
        '":"',
        '","',
        '"}',
        "null",
        "1e5",
        "password=",
        "<name>",
        "</name>",
        "<![CDATA[",
        "name,phone\n",
    ],
    *[
        "data: ",
        "data:",
        "event: x",
        "id: ",
        "\r\n",
        "\n\n",
        '{"choices":[{"index":0,"delta":{"content":"',
        '"}}]}',
        "[DONE]",
    ],
]


def text_of(data):
    return "".join(chr(byte) if byte < 0x80 else WORDS[byte % len(WORDS)] for byte in data)


def target(data):
    """What is judged is what is sent: it has one spelling, which another parser reads alike."""
    try:
        url = Url.parse("http://" + text_of(data))
    except Unreadable:
        return
    theirs = urlsplit(written := str(url))
    assert Url.parse(written) == url and re.fullmatch("[!-~]+", written), written
    assert (theirs.hostname, theirs.port or 80, theirs.path) == (url.host, url.port, url.path), written
    assert not {".", ".."} & set(map(unquote, url.path.split("/"))), written


def patterns(data):
    """The index agrees with a plain regular expression."""
    written, _, path = text_of(data).partition(" ")
    try:
        pattern, url = UrlPattern.parse("http://h/" + written), Url.parse("http://h/" + path)
    except (ValueError, Unreadable):
        return
    if is_match := matches(pattern, url):
        assert pattern.arguments(url.segments).keys() == set(pattern.names)
    assert pattern.overlaps(pattern) and matches(pattern, pattern.example()), written
    if re.fullmatch(r"[a-z/*]{1,12}", written) and re.fullmatch(r"(?:[a-z]+/)*[a-z]+", path):
        segments = ("(?:/[^/]*)*" if each == "**" else "/" + each.replace("*", "[^/]*") for each in written.split("/"))
        assert is_match == bool(re.fullmatch("".join(segments), "/" + path)), (written, path)


def events(data):
    """Where a stream is cut changes nothing, and new data cannot start a field of its own."""
    text, size = text_of(data[1:]), data[0] % 7 + 1 if data else 1
    whole, pieces = EventSplitter(10**6), EventSplitter(10**6)
    found = [event for start in range(0, len(text), size) for event in pieces.feed(text[start : start + size])]
    assert "".join(found) + pieces.rest == text
    assert [*filter(None, map(data_of, found))] == [*filter(None, map(data_of, whole.feed(text)))], text
    assert data_of(with_data("data: x\n\n", text)) == re.sub(r"\r\n?", "\n", text), text


def masking(data):
    """It fails only by refusing; JSON stays JSON; and a value that stands by itself never shows."""
    if len(data) < 2 or b"139123" in data:
        return
    masker, media, size = MASKERS[data[0] & 1], MediaType(MEDIA[data[0] // 2 % len(MEDIA)]), data[1] % 9 + 1
    before, _, after = text_of(data[2:]).partition("|")
    body = f"{before} tel: 13912345678 and {after}".encode()
    with suppress(Unreadable):
        masked = mask_body(masker, body, media)
        assert b"13912345678" not in masked, body
        if exact_json.is_json(body.decode()):
            json.loads(masked)
    with suppress(Unreadable):
        if BodyStream.can_read(masker, media, body):
            stream = BodyStream(masker, media, 10**6)
            pieces = [stream.feed(body[start : start + size]) for start in range(0, len(body), size)]
            assert b"13912345678" not in b"".join([*pieces, stream.feed(b"", final=True)]), (body, size)


def postgres(data):
    """It fails only by refusing, and what it reads is written back the same."""
    with suppress(Unreadable):
        found, size = split(data)
        assert b"".join(message(*each) for each in found) == data[:size]
    for read in Binding.read, columns_in:
        with suppress(Unreadable):
            read(data)
    with suppress(Unreadable):
        assert data.startswith(data_row(Body(data).values())[5:])


def git(data):
    """It fails only by refusing, and a pack never expands beyond its limit."""
    with suppress(Unreadable):
        PushHead.parse(text_of(data).replace("|", "1" * 40).encode())
    entries = [each.partition(b"\xfe") for each in data.split(b"\xff")]  # each one's head, and its content
    pack = (
        b"PACK"
        + (2).to_bytes(4)
        + len(entries).to_bytes(4)
        + b"".join(head + zlib.compress(content) for head, _, content in entries)
    )
    with suppress(Unreadable):
        objects = unpack(pack + hashlib.sha1(pack).digest(), 40, 4096)
        assert sum(len(each.data) for each in objects.values()) <= 4096
        for name in objects:
            commit_in(objects, name)


def grpc(data):
    """Where a body is cut changes nothing, and its messages are framed as they came."""

    def read(size):
        unframer = Unframer(Headers(), 64)
        with suppress(Unreadable):
            found = [each for start in range(0, len(data), size) for each in unframer.feed(data[start : start + size])]
            unframer.finish()
            return found

    assert (whole := read(len(data) + 1)) == read(3)
    assert whole is None or len(framed(whole)) == len(data)


def forms(data):
    """An argument in brackets is refused, or holds every value that was given under its name."""
    query = "".join("ab[]=&01"[byte % 8] for byte in data)
    with suppress(Unreadable):
        found = Arguments({}, query, b"", MediaType()).find("a", nested=True)
        given = [value for name, value in parse_qsl(query, keep_blank_values=True) if name.partition("[")[0] == "a"]
        assert sorted(leaves(found.value) if found else []) == sorted(given), query


TARGETS = {each.__name__: each for each in (target, patterns, events, masking, postgres, git, grpc, forms)}
atheris.Setup([sys.argv[0], *sys.argv[2:]], TARGETS[sys.argv[1]])
atheris.Fuzz()
