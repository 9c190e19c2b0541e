import ipaddress
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pillion.policy.addresses import AddressScope, reason_to_refuse
from pillion.policy.index import matches
from pillion.policy.listen import Listen
from pillion.policy.matching import Matcher
from pillion.policy.patterns import UrlPattern
from pillion.policy.proxied import ProxiedCapability
from pillion.policy.rules import Agent
from pillion.wire.errors import Unreadable
from pillion.wire.url import Url

AGENT = Agent(roles=("r",))
AS_REGEX = {"a": "/a", "b": "/b", "*": "/[^/]+", "a*": "/a[^/]*", "**": "(/[^/]*)*"}
MOST_SPECIFIC_FIRST = [
    "a.example/x/y",
    "a.example/x/y*",
    "a.example/x/*",
    "a.example/x/**",
    "a.example/*/y",
    "*.example/x/y",
]


def decider(patterns, url):
    capabilities = [
        ProxiedCapability.model_validate({"match": {"url": f"https://{p}"}, "roles": "r"}) for p in patterns
    ]
    chosen = Matcher(capabilities, (), ()).capability(AGENT, "GET", Url.parse(f"https://{url}"))
    return chosen and chosen.match.url.text.removeprefix("https://")


@given(
    st.lists(st.sampled_from(list(AS_REGEX)), min_size=1, max_size=4),
    st.lists(st.sampled_from(["a", "b", "ab"]), min_size=1),
)
def test_a_pattern_matches_what_its_regular_expression_does(pattern, segments):
    path = "/" + "/".join(segments[:6])

    assert bool(decider(["h/" + "/".join(pattern)], "h" + path)) == bool(
        re.fullmatch("".join(map(AS_REGEX.get, pattern)), path)
    )


@given(st.lists(st.sampled_from(MOST_SPECIFIC_FIRST), min_size=1, unique=True))
def test_the_most_specific_rule_decides_in_any_order(patterns):
    assert decider(patterns, "A.Example.:443/x/y?q") == min(patterns, key=MOST_SPECIFIC_FIRST.index)


@given(st.lists(st.sampled_from(["/", ".", "..", "%2e", "%2F", "%41", "a", "é", ";", "%25", "\\"])).map("".join))
def test_a_normalised_url_reads_the_same_again(path):
    try:
        url = Url.parse(f"http://h/{path}")
    except Unreadable:
        return
    assert Url.parse(str(url)) == url
    assert not {".", ".."} & set(url.path.split("/"))


@pytest.mark.parametrize(
    ("host", "address", "allowed"),
    [
        ("*.example", "93.184.216.34", True),
        *(
            ("*.example", a, False)
            for a in ("127.0.0.1", "10.1.2.3", "169.254.169.254", "::1", "::ffff:10.0.0.1", "0.0.0.0")
        ),
        ("*.example", "64:ff9b::a00:1", False),
        ("crm.example", "10.1.2.3", True),
        ("crm.example", "169.254.169.254", False),
        ("169.254.169.254", "169.254.169.254", True),
    ],
)
def test_which_addresses_a_host_may_resolve_to(host, address, allowed):
    assert (
        reason_to_refuse(ipaddress.ip_address(address), 443, AddressScope.of(host), (Listen("127.0.0.1", 8119),))
        is None
    ) == allowed


@pytest.mark.parametrize("path", ["a%2Fb", "100%25", "汉/{id}", "a%20b/**"])
def test_a_patterns_example_is_a_url_that_it_matches(path):
    pattern = UrlPattern.parse(f"http://a.example/{path}")

    assert matches(pattern, Url.parse(str(pattern.example())))
