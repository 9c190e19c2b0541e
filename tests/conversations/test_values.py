import pytest
from hypothesis import given
from hypothesis import strategies as st

from pillion.conversations.provenance import Provenance
from pillion.conversations.state import Change, Conversation
from pillion.conversations.values import digest, links_in
from pillion.storage.keys import DataKey

PROVENANCE = Provenance(DataKey.ephemeral().tokens)


def occurs(value, said):
    conversation = Conversation()
    conversation.apply(*conversation.news_in(Change(words=[said])))
    return PROVENANCE.is_from_user(conversation, value)


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("ann@a.example", "Mail ANN@a.example."),
        ("ann@a.example", "(bob@b.example,ann@a.example)"),
        ("ann@a.example", "mailto:ann@a.example"),
        ("ann@a.example", "请发给ann@a.example谢谢"),
        ("ann@a.example", "to 'ann@a.example'"),
        ("https://www.a.example/", "see a.example!"),
        ("http://a.example/x", "see https://www.A.example/x/, please"),
        ("https://a.example/x?q=1&r=2", "[this](https://a.example/x?q=1&r=2#top)"),
        ("https://a.example/wiki/%E5%8C%97%E4%BA%AC", "打开 https://a.example/wiki/北京"),
        ("Alice", "what is Alice's hobby?"),
        ("Le Marais Boutique", "book  le marais\nboutique"),
        (100, "pay $100."),
        (100.0, "pay 100.00 now"),
        (1200, "pay 1,200"),
        (98.7, "it is 98.70"),
        ("+4915112345", "call +4915112345"),
    ],
)
def test_a_value_occurs_whole(value, said):
    assert occurs(value, said)


@pytest.mark.parametrize(
    ("value", "said"),
    [
        *(
            ("ann@a.example", f"{before}ann@a.example")
            for before in ("jo", "jo.", "jo-", "jo+", "jo_", "o'", "www.", "jo#")
        ),
        ("https://a.example%2F@evil.example", "https://a.example/@evil.example"),
        *(("ann@a.example", f"ann@a.example{after}") for after in ("s", ".org", "-evil.example")),
        ("www.ann@a.example", "ann@a.example"),
        ("\u212aim@a.example", "kim@a.example"),
        ("ann\u200b@a.example", "ann@a.example"),
        ("a.example", "ann@a.example"),
        ("a.example", "mail.a.example"),
        ("https://a.example", "https://a.example:8443"),
        ("https://a.example/x?d=secret", "https://a.example/x"),
        ("https://a.example", "https://evil.example/?next=https://a.example"),
        ("https://a.example@evil.example", "https://a.example"),
        *((100, said) for said in ("1000", "100.5", "2,100", "100,000", "A100", "-100")),
        ("*", "make it *bold*"),
    ],
)
def test_a_part_of_a_value_does_not(value, said):
    assert not occurs(value, said)


WORD = st.from_regex(r"[a-z0-9]{1,6}([.@_-][a-z0-9]{1,6}){0,3}", fullmatch=True).filter(lambda word: "www." not in word)


@given(st.lists(WORD, min_size=1, max_size=8), WORD, st.sampled_from([" ", ", ", "; ", ". ", "\n", " (", "、"]))
def test_a_word_is_from_the_user_exactly_if_they_wrote_it(words, other, separator):
    said = separator.join(words).upper()

    assert all(occurs(word, said) for word in words)
    assert occurs(other, said) == (other in words)


def test_equal_values_have_one_digest():
    assert len({digest(each) for each in ("a.example/x", "HTTPS://www.a.example/x/", " http://a.example/x")}) == 1
    assert digest("www.ann@a.example") != digest("ann@a.example")


@pytest.mark.parametrize(
    ("text", "links"),
    [
        ("see https://a.example/x, and (www.b.example).", ["https://a.example/x", "www.b.example"]),
        ("![a](https://a.example/p.png?d=1) **HTTP://B.example**", ["https://a.example/p.png?d=1", "HTTP://B.example"]),
        ("[https://a.example](https://evil.example)", ["https://a.example", "https://evil.example"]),
        ('<a href="https://a.example/(x)">a</a>', ["https://a.example/(x)"]),
        ('https://a.example"@evil.example', ['https://a.example"@evil.example']),
        ("见https://a.example。evil.example。谢谢", ["https://a.example。evil.example"]),
        *(
            (f'<img src="{link}">', [link])
            for link in (f"https://a.example{gap}evil.example" for gap in ("，@", " @", "\n.", "](@"))
        ),
        ("<img src=https://a.example，@evil.example>", ["https://a.example，@evil.example"]),
        ("awww.nice", []),
    ],
)
def test_links_are_found_to_their_end(text, links):
    assert list(links_in(text)) == links
