"""The factory example, set up as its page says, but for its ports and its models' addresses."""

import os
import shutil
import sys
from pathlib import Path

import yaml

from tests.support.needs import ROOT
from tests.support.sidecar import TOKENS, eventually, run

QUESTION = "What were last week's output and fault rate of line 3?"


async def set_up_the_factory(sidecar, monkeypatch, chat_url, embedding_url):
    shutil.rmtree(sidecar.rules.parent)
    shutil.copytree(
        ROOT / "examples/factory", sidecar.folder, ignore=shutil.ignore_patterns("data"), dirs_exist_ok=True
    )
    connectors = yaml.safe_load(sidecar.config.read_text())["connectors"]
    connectors["llm"]["base_url"], connectors["embedder"]["base_url"] = chat_url, embedding_url
    sidecar.configure(connectors=connectors)
    monkeypatch.setenv("PLANNER_TOKEN", TOKENS["bot"])
    monkeypatch.setenv("PILLION_TOKEN", TOKENS["lead"])
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    await run(sys.executable, "make_data.py", cwd=sidecar.folder)
    assert (await sidecar.cli("ingest", "notes")).out == "3 added\n"


async def ask_the_factory(sidecar, monkeypatch, chat_url, embedding_url):
    await set_up_the_factory(sidecar, monkeypatch, chat_url, embedding_url)
    assert "warning" not in (await sidecar.cli("check")).out
    await sidecar.start()

    async def is_up():
        return (await sidecar.connector("plant"))["health"] == "up"

    await eventually(is_up, 30)
    result = (
        await sidecar.direct().post("/invoke/line_report", json={"question": QUESTION, "line": 3}, timeout=120)
    ).json()["result"]
    return result, {each["name"]: each["result"] for each in result["sources"]}
