import pytest

from tests.support.sidecar import served

NUMBER = {"id": {"type": "integer"}}


@pytest.fixture
def flow(sidecar, shop, model):
    """Writes the flow `ask`, of the given nodes."""

    def write(nodes, config=None, **keys):
        sidecar.configure(
            connectors={**model.connectors, "shop": {"type": "http", "base_url": shop.origin}}, **config or {}
        )
        sidecar.write(
            {"flows": {"ask": {"roles": ["support"], "model": "chat", "nodes": nodes, **keys}}},
            chat=served("llm"),
            device=served(
                "shop",
                request={"path": "/devices/{id}"},
                params=NUMBER,
                when="args.id < 100",
                mask={"response": "phone"},
            ),
            reset=served("shop", request={"method": "POST", "path": "/resets"}, params=NUMBER),
            note=served("shop", request={"method": "POST", "path": "/notes"}, params=NUMBER, approval="none"),
            payroll=served("shop", request={"path": "/payroll"}, roles=["sales"]),
            query=served(
                "shop",
                request={"path": "/q"},
                params={"sql": {"type": "string"}},
                sql={"dialect": "sqlite", "tables": "t"},
            ),
        )

    shop.answers("/devices/7", {"up": True, "owner": "13800138000"})
    return write
