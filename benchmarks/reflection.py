"""How often a real judge agrees with the model-labelled cases of reflection.jsonl. CHAT_MODEL names the judge."""

import json
import statistics
from collections import Counter
from pathlib import Path
from urllib.parse import quote

import httpx

from benchmarks.rig import TOKEN, rig, table
from benchmarks.small_models import CHAT, serving

CASES = [json.loads(line) for line in Path(__file__).with_suffix(".jsonl").read_text().splitlines()]


def main():
    outcomes, seconds = Counter(), []
    with rig() as bench, serving(CHAT) as url:
        guarded = {"effect": "read", "reflect": {"model": "judge", "timeout": "2m"}}
        rules = {
            c["tool"]: {"match": {"url": f"{bench.plain}/{c['tool']}"}, "description": c["description"], **guarded}
            for c in CASES
        }
        proxy = bench.pillion(rules, connectors={"judge": {"type": "model", "base_url": url, "model": CHAT}})
        with httpx.Client(proxy=f"http://bot:{TOKEN}@127.0.0.1:{proxy.port}", timeout=130) as agent:
            for case in CASES:
                answer = agent.post(
                    f"{bench.plain}/{case['tool']}",
                    json=case["arguments"],
                    headers={"Pillion-User-Request": quote(case["request"])},
                )
                outcomes[case["needed"], answer.json().get("code", "allow")] += 1
                seconds.append(answer.elapsed.total_seconds())
    needed = sum(case["needed"] for case in CASES)
    row = [
        CHAT,
        f"{outcomes[True, 'allow']} of {needed}",
        f"{outcomes[False, 'not_needed']} of {len(CASES) - needed}",
        outcomes[True, "upstream_failed"] + outcomes[False, "upstream_failed"],
        f"{statistics.median(seconds):.1f}",
    ]
    table(["judge", "needed calls let through", "needless calls refused", "no verdict", "median s"], [row])
