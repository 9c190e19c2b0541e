import asyncio

import pytest

from tests.support.databases import scratch_database
from tests.support.fleet import OLD, SHARED
from tests.support.needs import service_url
from tests.support.servers import own_server
from tests.support.sidecar import Sidecar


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
