import pytest

from tests.support.servers import own_server
from tests.support.sidecar import served

PUMPS = "# Pumps\n\n## Seals\n\nA leaking pump needs a new seal. Call 13800138000.\n\n```\n# no heading\n```\n\n## Motors\n\nGrease the motor monthly.\n"


@pytest.fixture(params=["sqlite-vec", "pgvector"])
async def docs(request, sidecar, model, monkeypatch):
    (folder := sidecar.folder / "docs").mkdir()
    (folder / "pumps.md").write_text(PUMPS)
    (folder / "CANTEEN.TXT").write_text("The canteen serves soup.")
    (folder / "photo.png").write_bytes(b"\x89PNG")
    sidecar.write(search=served("notes", mask={"response": "phone"}))
    store = {"path": "notes.db"} if request.param == "sqlite-vec" else {"url_env": "NOTES_URL"}
    model.connectors["notes"] = {"type": "knowledge", "embedding": "embedder", **store}
    sidecar.configure(connectors=model.connectors)
    if "path" in store:
        yield folder
        return
    async with own_server("pgvector") as server:
        monkeypatch.setenv("NOTES_URL", server.url)
        yield folder


async def found(sidecar, query, **more):
    return (await sidecar.invoke("search", query=query, **more)).json()["result"]["passages"]


async def test_documents_are_ingested_once_and_found_with_their_sources(sidecar, model, docs):
    await sidecar.start()
    assert (await sidecar.invoke("search", query="pump")).status_code == 422
    assert (await sidecar.cli("ingest", "docs")).out == "2 added\n"
    (docs / "pumps.md").write_bytes(b"\xef\xbb\xbf" + PUMPS.replace("\n", "\r\n").encode())
    model.embedded.clear()

    assert (await sidecar.cli("ingest", str(docs), "./docs/pumps.md")).out == "2 unchanged\n"

    assert not model.embedded
    best, *others = await found(sidecar, "a leaking pump", limit=20)
    assert (best["source"], best["line"], best["heading"], len(others)) == ("docs/pumps.md", 3, "Seals", 2)
    assert "138****8000" in best["text"]

    (docs / "pumps.md").write_text("Pumps are gone.")
    (docs / "CANTEEN.TXT").unlink()
    (docs / "old.txt").write_bytes("泵".encode("gbk"))
    again = await sidecar.cli("ingest", "--prune", "docs")

    assert (again.status, again.out) == (1, "1 failed, 1 updated, 1 removed\n")
    assert "old.txt: it is not UTF-8" in again.err
    assert [each["text"] for each in await found(sidecar, "pump")] == ["Pumps are gone."]
    assert (await sidecar.invoke("search", query="pump", limit=999)).json()["code"] == "bad_arguments"


@pytest.mark.parametrize("docs", ["sqlite-vec"], indirect=True)
async def test_vectors_of_two_models_are_never_mixed(sidecar, model, docs):
    await sidecar.cli("ingest", "docs")
    model.connectors["embedder"]["model"] = "large"
    sidecar.configure(connectors=model.connectors)

    ran = await sidecar.cli("ingest", "docs")

    assert ran.status == 1 and "are of small, not of large" in ran.err and "Traceback" not in ran.err


@pytest.mark.parametrize("docs", ["sqlite-vec"], indirect=True)
async def test_headings_are_found_however_they_are_written(sidecar, model, docs):
    (docs / "pumps.md").write_text("---\n# a comment\nby: Ann\n---\nPumps\n=====\nSeals\n--\nleak\n## C# ##\nsharp\n")
    (docs / "run-on.md").write_text("# " + "word " * 2000 + "\n" + "more " * 2000)
    await sidecar.start()

    await sidecar.cli("ingest", "docs")

    assert [(await found(sidecar, word))[0]["heading"] for word in ("comment", "leak", "sharp")] == ["", "Seals", "C#"]
    assert sum(map(len, model.embedded)) < 30_000
