import pytest

from pillion.loading.loader import load
from pillion.policy import lint
from pillion.policy.problems import InvalidFiles
from tests.support.sidecar import rule

RULE = 'version: 1\ncapabilities:\n  read:\n    match: {url: "https://a.example/x"}\n    roles: [support]\n'
BOMB = "version: 1\na0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        (RULE + "    limt: {qps: 1}", 6, 'capabilities.read has no key "limt"; did you mean "limit"?'),
        (RULE + "    roles: [sales]", 6, 'duplicate key "roles"'),
        (RULE + "    approval: no", 6, "can mean text or a boolean"),
        (RULE + "    approval:", 6, 'has nothing after "approval"'),
        (RULE + "    timeout: {read: 5}", 6, "with its unit"),
        (RULE + "    mask: {response: [fone]}", 6, 'did you mean "phone"?'),
        (RULE + "    headers: {X-Key: {value: abc}}", 6, "secrets never stand in YAML"),
        (RULE + RULE.split("\n", 2)[2].replace("read", "also"), 6, "match the same calls equally well"),
        (RULE + "tests: [{agent: boot, call: 'GET https://a.example/', expect: allow}]", 6, 'did you mean "bot"?'),
        ("version: 1\nagents:\n  new: {attributes: {tier: 1.10}}", 3, '"1.10" in quotes'),
        ("version: 1\nagents:\n  bot: {}", 3, "is also at rules/people.yaml:4"),
        ("version: 1\n\tdeny: []", 2, "not valid YAML"),
        ("# nothing yet", 1, "is empty"),
        ("deny: []", 1, "has no version"),
        (BOMB, 13, "aliases expand"),
    ],
    ids=lambda value: str(value)[-30:],
)
async def test_a_mistake_is_reported_with_its_place_and_mend(sidecar, text, line, says):
    sidecar.write(text)

    with pytest.raises(InvalidFiles) as invalid:
        load(sidecar.config)

    assert str(invalid.value).startswith(f"rules/rules.yaml:{line}: ")
    assert says in str(invalid.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_saved_on_windows_reads_the_same(sidecar, encoding):
    sidecar.write(RULE)
    clean = load(sidecar.config).capabilities
    sidecar.rules.write_bytes(RULE.replace("\n", "\r\n").encode(encoding))

    assert load(sidecar.config).capabilities == clean


async def test_check_warns_of_rules_that_do_not_do_what_they_seem_to(sidecar):
    sidecar.write(
        narrow=rule("https://a.example/x/1", "GET"),
        broad=rule("https://a.example/**", "GET", roles=["sales", "suport"]),
        stuck=rule("https://b.example/", "POST", approval={"roles": ["cfo"]}),
    )

    warnings = "\n".join(map(str, lint.warnings(load(sidecar.config))))

    for expected in "broad reopens the URL of narrow", '"suport", which no agent has', "no operator can approve stuck":
        assert expected in warnings
