"""Every YAML snippet in the docs is loaded as Pillion would load it, and held against the schema that editors get."""

import re
import shutil

import jsonschema_rs
import pytest
import yaml

from pillion.cli.schema import json_schema
from pillion.core.refusal import Code
from pillion.loading.loader import load
from pillion.loading.loader import tested as run_rule_tests
from pillion.policy.config import Config
from pillion.policy.kinds import KEYS
from pillion.policy.rules import RuleFile
from tests.support import reference
from tests.support.needs import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]
VALIDATORS = {kind: jsonschema_rs.validator_for(json_schema(kind)) for kind in ("rules", "config", "ceiling")}


def snippets(page):
    """Those of other tools are fenced as `yml`."""
    return [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]


def connectors_in(*pages):
    found = (each.get("connectors") for page in pages for each in snippets(page))
    return {name: config for each in found if isinstance(each, dict) for name, config in each.items()}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets(page) and page.name != "extending.md"], ids=lambda page: page.name
)
def test_a_pages_snippets_load(page, tmp_path):
    connectors = connectors_in(*(each for each in PAGES if each.name != "extending.md"), page)
    files = {"config": {"version": 1, "connectors": connectors}, "rules": {"version": 1}}
    for index, snippet in enumerate(snippets(page)):
        if snippet.keys() & {"hosts", "teams"}:
            VALIDATORS["ceiling"].validate(snippet)
            continue
        if snippet.keys() <= KEYS:
            base = {} if "connector" in snippet else {"match": {"url": f"https://snippet.example/{index}"}}
            snippet = {"capabilities": {f"snippet{index}": base | {"roles": ["support"]} | snippet}}
        merged = files["rules" if snippet.keys() <= RuleFile.model_fields.keys() else "config"]
        assert snippet.keys() <= RuleFile.model_fields.keys() or snippet.keys() <= Config.model_fields.keys()
        for key, value in snippet.items():
            merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
    files["config"].pop("ceiling", None)
    for kind, content in files.items():
        VALIDATORS[kind].validate(content)
        (tmp_path / f"{kind}.yaml").write_text(
            yaml.safe_dump(content | ({"rules": "rules.yaml"} if kind == "config" else {}))
        )

    run_rule_tests(load(tmp_path / "config.yaml"))


@pytest.mark.parametrize("pack", sorted((ROOT / "rules" / "packs").iterdir()), ids=lambda pack: pack.name)
def test_a_pack_passes_its_tests_on_its_own(pack, sidecar):
    shutil.copy(pack, sidecar.rules)

    assert run_rule_tests(load(sidecar.config)).tests
    VALIDATORS["rules"].validate(yaml.safe_load(pack.read_text()))


def test_the_schema_catches_a_misspelt_key():
    assert not VALIDATORS["rules"].is_valid({"version": 1, "capabilities": {"a": {"roles": "r", "limt": {}}}})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else ()
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
            anchor
        )


def test_the_reference_is_what_the_schemas_say():
    written = reference.PAGE.read_text()

    assert written == reference.page(), "run make reference"
    assert not re.findall(r"^.*\|  \|$", written, re.MULTILINE), "give each key its meaning"


def test_each_refusal_has_its_cause_and_cure():
    rows = re.findall(r"^\| (\d+).*? \| `(\w+)` \| .+ \| .+ \|$", (ROOT / "docs/refusals.md").read_text(), re.MULTILINE)

    assert {(int(status), code) for status, code in rows} == {(code.status, code.value) for code in Code}
