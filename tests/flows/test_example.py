from tests.support.factory import ask_the_factory


async def test_the_factory_answers_from_five_kinds_of_source(sidecar, model, monkeypatch):
    result, sources = await ask_the_factory(sidecar, monkeypatch, *[model.upstream.url("/v1")] * 2)

    assert result["failed"] == result["skipped"] == []
    assert sources["output"]["rows"] == [{"units_made": 8400}]
    assert sources["quality"]["rows"] == [{"fault_rate_percent": 2.5}]
    assert sources["notes"]["passages"][0]["source"] == "notes/line-3.md"
    assert (sources["target"], sources["status"]) == (
        {"target_units": 9100},
        {"result": "Line 3 is running at reduced speed."},
    )
    assert "8400" in (prompt := model.asked[0]["messages"][1]["content"]) and "13800138000" not in prompt
