"""The admin API's routes."""

from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from pillion.admin.access import Denied
from pillion.admin.agents import Agents
from pillion.admin.browsers import for_browsers
from pillion.admin.context import Context
from pillion.admin.conversations import ConversationRoutes
from pillion.admin.hub import HubRoutes
from pillion.admin.records import Records
from pillion.admin.status import Status
from pillion.admin.tasks import Tasks
from pillion.storage.files import StoreError

MAX_BODY = 64 * 1024


def admin_app(context: Context) -> ASGIApp:
    handlers: dict[Any, Any] = {Denied: _denied, StoreError: _denied}
    return for_browsers(Starlette(routes=admin_routes(context), exception_handlers=handlers, max_body_size=MAX_BODY))


def admin_routes(context: Context) -> list[Route | Mount]:
    status, records, tasks, hub = Status(context), Records(context), Tasks(context), HubRoutes(context)
    agents, conversations, console = Agents(context), ConversationRoutes(context), Path(__file__).parent / "console"
    return [
        Route("/", lambda _: FileResponse(console / "index.html")),
        Mount("/console", StaticFiles(directory=console)),
        Route("/session", status.sign_in, methods=["POST"]),
        Route("/healthz", status.alive),
        Route("/readyz", status.ready),
        Route("/actuator/health", status.ready),
        Route("/metrics", status.metrics),
        Route("/rules", status.rules),
        Route("/rules/source", status.source),
        Route("/flows", status.flows),
        Route("/audit", records.search),
        Route("/audit/chart", records.chart),
        Route("/alerts", records.alerts),
        Route("/agents", agents.listed),
        Route("/agents/{name:path}/degrade", agents.degrade, methods=["POST"]),
        Route("/agents/{name:path}/restore", agents.restore, methods=["POST"]),
        Route("/conversations", conversations.listed),
        Route("/conversations/{id:path}/end", conversations.end, methods=["POST"]),
        Route("/conversations/{id:path}", conversations.show),
        Route("/hub/discover", hub.discover),
        Route("/hub/register", hub.register, methods=["POST"]),
        Route("/hub/heartbeat", hub.heartbeat, methods=["POST"]),
        Route("/hub/leave", hub.leave, methods=["POST"]),
        Route("/tasks", tasks.listed),
        Route("/tasks/{id}", tasks.show),
        Route("/tasks/{id}/approve", tasks.approve, methods=["POST"]),
        Route("/tasks/{id}/reject", tasks.reject, methods=["POST"]),
        Route("/tasks/{id}/resolve", tasks.resolve, methods=["POST"]),
    ]


async def _denied(_: Request, error: Exception) -> Response:
    return (error if isinstance(error, Denied) else Denied(503, "store_unavailable", str(error))).response()
