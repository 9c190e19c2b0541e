import shlex
import sys

import pytest

from tests.support.needs import ROOT
from tests.support.sidecar import rule, run

PILLION = sys.executable, "-m", "pillion"


async def test_the_demo_goes_as_scripted(tmp_path):
    demo = await run(*PILLION, "demo", cwd=tmp_path)

    assert (demo.status, demo.err) == (0, "")
    assert "138****8000" in demo.out


async def test_init_writes_files_that_pass_check_and_overwrites_nothing(tmp_path):
    assert (await run(*PILLION, "init", "new", cwd=tmp_path)).status == 0

    checked = await run(*PILLION, "check", "-c", "new/sidecar.yaml", cwd=tmp_path)
    assert (checked.status, "warning" in checked.out) == (0, False)
    assert (await run(*PILLION, "init", "new", cwd=tmp_path)).status == 1


async def test_the_example_rules_pass_check_without_a_warning():
    checked = await run(*PILLION, "check", cwd=ROOT)

    assert (checked.status, "warning" in checked.out) == (0, False)


async def test_explain_shows_each_guard_and_sends_nothing(sidecar, shop):
    sidecar.write(report=rule(shop.url("/"), limit={"qps": 1}, sql={"field": "q", "dialect": "mysql", "tables": ["t"]}))

    ran = await sidecar.cli("explain", "--agent", "bot", "post", shop.url("/"), "--data", '{"q": "DROP TABLE t"}')

    lines = {line[:13].strip(): line[14:] for line in ran.out.splitlines()}
    assert (lines["sql"], lines["rule"]) == ("refuses", "report, at rules/rules.yaml:2")
    assert lines["limits"].startswith("skipped")
    assert lines["verdict"].startswith("sql_refused")
    assert not shop.requests


async def test_audit_search_tells_a_replay_from_a_second_send(sidecar, shop):
    await sidecar.start(ticket=rule(shop.url("/tickets"), approval="none"))
    for _ in range(2):
        await sidecar.cli("exec", "--agent", "bot", "--", "curl", "-d", "{}", shop.url("/tickets"))

    _, *rows = (await sidecar.cli("audit", "search")).out.splitlines()

    assert ["(replayed)" in row for row in rows] == [False, True]
    assert len(shop.received("/tickets")) == 1


async def test_env_and_exec_give_the_proxy_and_withhold_other_secrets(sidecar, shop):
    await sidecar.start(read=rule(shop.url("/"), headers={"X-Key": {"value_env": "SHOP_KEY"}}))

    printed = dict(
        shlex.split(line)[1].split("=", 1) for line in (await sidecar.cli("env", "--agent", "bot")).out.splitlines()
    )
    child = await sidecar.cli("exec", "--agent", "bot", "--", "sh", "-c", "env; exit 7", env={"no_proxy": "*"})

    assert printed["https_proxy"] == printed["HTTP_PROXY"] == sidecar.proxy_url()
    assert {f"{name}={value}" for name, value in printed.items()} < set(child.out.splitlines())
    assert (child.status, "token-of-lead" in child.out, "4711&x" in child.out) == (7, False, False)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["check", "-c", "absent.yaml"], "no such file"),
        (["env", "--agent", "boot"], 'did you mean "bot"'),
        (["env"], "--agent"),
        (["exec", "--agent", "bot", "--", "no-such-program"], "cannot run"),
        (["audit", "search"], "no sidecar has run"),
        (["audit", "search", "--since", "soon"], "is not a time"),
        (["tasks", "list"], "PILLION_TOKEN"),
        (["mask", "--kinds", "fone"], 'did you mean "phone"'),
        (["frobnicate"], "No such command"),
    ],
)
async def test_a_mistake_gets_a_message_and_status_1(sidecar, arguments, says):
    ran = await sidecar.cli(*arguments)

    assert (ran.status, says in ran.err, "Traceback" in ran.err) == (1, True, False)


async def test_packs_are_listed_and_printed_ready_to_use(sidecar):
    assert "Install packages from PyPI and npm, and publish none.\n" in (await sidecar.cli("packs")).out
    assert "git, github-read-only" in (await sidecar.cli("packs", "gti")).err

    sidecar.write((await sidecar.cli("packs", "git")).out)

    assert not (await sidecar.cli("check")).err
