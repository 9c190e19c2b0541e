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
from pillion.admin.records import RecordRoutes
from pillion.admin.runs import RunRoutes
from pillion.admin.sign_in import SignInRoutes
from pillion.admin.slack import SlackRoutes
from pillion.admin.status import Status
from pillion.admin.tasks import Tasks
from pillion.storage.files import StoreError
from pillion.storage.paging import BadCursor

MAX_BODY = 256 * 1024


def admin_app(context: Context, authoring: ASGIApp) -> ASGIApp:
    handlers: dict[Any, Any] = dict.fromkeys((Denied, StoreError, BadCursor), _denied)
    routes = [*admin_routes(context), Mount("/authoring", authoring)]
    return for_browsers(Starlette(routes=routes, exception_handlers=handlers, max_body_size=MAX_BODY))


def admin_routes(context: Context) -> list[Route | Mount]:
    status, records, tasks, hub = Status(context), RecordRoutes(context), Tasks(context), HubRoutes(context)
    agents, conversations, console = Agents(context), ConversationRoutes(context), Path(__file__).parent / "console"
    sign_in, runs = SignInRoutes(context), RunRoutes(context)
    return [
        Route("/", lambda _: FileResponse(console / "index.html")),
        Mount("/console", StaticFiles(directory=console)),
        Route("/session", sign_in.with_a_token, methods=["POST"]),
        Route("/session/providers", sign_in.providers),
        Route("/session/start", sign_in.start, methods=["POST"]),
        Route("/session/finish", sign_in.finish, methods=["POST"]),
        Route("/slack", SlackRoutes(context).pressed, methods=["POST"]),
        Route("/overview", status.overview),
        Route("/healthz", status.alive),
        Route("/readyz", status.ready),
        Route("/actuator/health", status.ready),
        Route("/metrics", status.metrics),
        Route("/rules", status.rules),
        Route("/rules/source", status.source),
        Route("/flows", status.flows),
        Route("/runs", runs.listed),
        Route("/runs/{id}", runs.show),
        Route("/timeline", conversations.timeline),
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
        Route("/tasks/decide", tasks.several, methods=["POST"]),
        Route("/tasks/{id}", tasks.show),
        Route("/tasks/{id}/approve", tasks.approve, methods=["POST"]),
        Route("/tasks/{id}/reject", tasks.reject, methods=["POST"]),
        Route("/tasks/{id}/resolve", tasks.resolve, methods=["POST"]),
    ]


async def _denied(_: Request, error: Exception) -> Response:
    if isinstance(error, BadCursor):
        error = Denied(400, "bad_request", str(error))
    return (error if isinstance(error, Denied) else Denied(503, "store_unavailable", str(error))).response()
