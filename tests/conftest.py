import asyncio
import os

import hypothesis
import pytest
import uvloop

from pillion.listeners.certificates import Authority
from tests.support.databases import scratch_database
from tests.support.fleet import OLD, SHARED
from tests.support.listeners import Through
from tests.support.models import ScriptedModel
from tests.support.needs import service_url
from tests.support.raw import wire_to
from tests.support.servers import own_server
from tests.support.sidecar import ENVIRONMENT, Sidecar
from tests.support.upstream import upstream_server

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skip is a failure in CI: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def upstream_ca():
    return Authority.new("Test upstreams")


@pytest.fixture
async def sidecar(tmp_path, upstream_ca):
    sidecar = Sidecar(tmp_path, upstream_ca)
    yield sidecar
    await sidecar.stop()


@pytest.fixture
async def shop():
    async with upstream_server() as upstream:
        yield upstream


@pytest.fixture
async def bank(upstream_ca):
    """An upstream behind TLS."""
    async with upstream_server(upstream_ca) as upstream:
        yield upstream


@pytest.fixture
async def model(sidecar):
    """Behind the connectors `llm` and `embedder`."""
    async with upstream_server() as upstream:
        model = ScriptedModel(upstream)
        sidecar.configure(connectors=model.connectors)
        yield model


@pytest.fixture
async def agent(sidecar, shop, bank):
    """An agent that may do anything at the shop and the bank."""
    anything = {"roles": ["support"], "approval": "none", "retry": "none"}
    return await sidecar.start(
        shop={"match": {"url": shop.url("/**")}, **anything}, bank={"match": {"url": bank.url("/**")}, **anything}
    )


@pytest.fixture
async def wire(sidecar, agent):
    async with wire_to(sidecar.port) as wire:
        yield wire


@pytest.fixture
def through(request, sidecar, shop, bank):
    return Through(request.param, sidecar, bank if request.param == "tls" else shop)


@pytest.fixture
async def fleet(tmp_path, upstream_ca, monkeypatch):
    pods = []

    async def start(count, rules, shared=SHARED, spawn=False, keys=(OLD,) * 3):
        for key in keys[:count]:
            pods.append(pod := Sidecar(tmp_path / f"pod{len(pods)}", upstream_ca))
            (pod.folder / "key").write_text(key)
            pod.let_bot_assert()
            pod.configure(shared=shared, instance=pod.folder.name)
        await asyncio.gather(*((pod.spawn if spawn else pod.start)(**rules) for pod in pods[-count:]))
        return pods[-count:]

    with scratch_database("postgres") as (schema, run):
        monkeypatch.setenv("FLEET_POSTGRES", f"{service_url('POSTGRES_URL')}?search_path={schema}")
        async with own_server("redis") as redis:
            monkeypatch.setenv("FLEET_REDIS", redis.url)
            start.sql, start.redis = run, redis
            yield start
            await asyncio.gather(*(pod.stop() for pod in pods))
