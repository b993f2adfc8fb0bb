"""The control port: a JSON API, all of it behind the admin token."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from stillframe import store
from stillframe.errors import StillframeError, UsageError
from stillframe.fleet import rules, wire
from stillframe.fleet.results import Failed
from stillframe.service.access import Access, Right, refusal
from stillframe.service.api import HEADERS, json_body, json_response, query_as
from stillframe.service.app import failure_of, probe_reply
from stillframe.service.calls import HttpError, Probe
from stillframe.service.core import Core
from stillframe.service.fleet_api import FleetApi
from stillframe.service.harper_api import HarperApi
from stillframe.service.replies import ERROR_HEADER
from stillframe.service.work_api import WorkApi
from stillframe.store import Failure, Filter, Found, url_of

WORKER_PATHS = (wire.PREFIX, "/render_jobs", "/render_queue/")
"""Workers call all the time, and each of their renders has a line in the log anyway."""


class Selection(Struct, forbid_unknown_fields=True):
    """Exactly one of the three."""

    url: str | None = None
    prefix: str | None = None
    all: bool = False


class PageQuery(Struct, forbid_unknown_fields=True):
    url: str | None = None
    prefix: str | None = None
    after: str | None = None
    limit: Annotated[int, Meta(ge=1, le=500)] = 50


class PageInfo(Struct, kw_only=True):
    key: str
    url: str
    variant: str
    state: str
    status: int
    health: str
    verdict: str
    title: str
    problem: str | None
    etag: str
    size: int
    rendered_at: float
    fresh_until: float
    keep_until: float
    failure: dict[str, Any] | None


class CacheApi:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.routes = [
            Route("/api/cache", self.show),
            Route("/api/cache/purge", self.purge, methods=["POST"]),
            Route("/api/cache/refresh", self.refresh, methods=["POST"]),
        ]

    async def show(self, request: Request) -> Response:
        query = query_as(request, PageQuery)
        scope = self._scope(Selection(query.url, query.prefix, query.url is None and query.prefix is None))
        listed = await self._core.store.pages.list(Filter(search=scope.prefix), after=query.after, limit=query.limit)
        return json_response({"pages": [self._info(found) for found in listed.items], "after": listed.after})

    async def purge(self, request: Request) -> Response:
        scope = self._scope(await json_body(request, Selection))
        return json_response({"purged": await self._core.manager.purge(scope)})

    async def refresh(self, request: Request) -> Response:
        selection, manager = await json_body(request, Selection), self._core.manager
        scope = self._scope(selection)
        count = await (manager.refresh_urls([selection.url]) if selection.url else manager.refresh(scope))
        return json_response({"queued": count}, 202)

    def _scope(self, selection: Selection) -> store.Scope:
        match selection:
            case Selection(url=str(url), prefix=None, all=False):
                return self._core.manager.scope_of_url(url)
            case Selection(url=None, prefix=str(prefix), all=False):
                return self._core.manager.scope_of_prefix(prefix)
            case Selection(url=None, prefix=None, all=True):
                return store.Scope.all()
        raise UsageError('give exactly one of `url`, `prefix` and `all`, as in {"url": "https://example.com/"}')

    def _info(self, found: Found) -> PageInfo:
        core, page = self._core, found.page
        assert page is not None
        return PageInfo(
            key=page.key,
            url=url_of(page.key),
            variant=page.key.partition(" ")[2],
            state=rules.freshness(found, core.store.now(), core.config.cache, core.queue.look).name.lower(),
            status=page.status,
            health=page.health,
            verdict=page.verdict,
            title=page.extra.get("title", ""),
            problem=page.extra.get("problem"),
            etag=page.etag,
            size=page.size,
            rendered_at=page.rendered_at,
            fresh_until=page.fresh_until,
            keep_until=page.keep_until,
            failure=_failure_info(found.failure),
        )


class _Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, headers = Request(scope), dict(scope["headers"])
        if not self._access.grants(Right.ADMIN, headers, request.query_params.get("prerenderToken")):
            response = _error(Failed(status=401, code="unauthorized", message=refusal(Right.ADMIN)))
            response.headers["www-authenticate"] = 'Basic realm="Stillframe"'
        elif request.method not in ("GET", "HEAD") and _is_from_another_origin(headers):
            response = _error(Failed(status=403, code="cross-origin", message="another site may not call this API"))
        else:
            return await self._app(scope, receive, send)
        return await response(scope, receive, send)


def control_app(core: Core) -> ASGIApp:
    async def probe(request: Request) -> Response:
        reply = probe_reply(await core.checkup.report(), Probe(strict=request.url.path == "/readyz"))
        return Response(reply.body, reply.status, HEADERS, "application/json")

    async def on_error(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            error = HttpError(error.status_code, f"{error.detail}: the API is described in docs/service.md")
        return _error(failure_of(error))

    return Starlette(
        routes=[
            *WorkApi(core).routes,
            *HarperApi(core).routes,
            Route("/healthz", probe),
            Route("/readyz", probe),
            *CacheApi(core).routes,
            *FleetApi(core.fleet).routes,
        ],
        middleware=[Middleware(_Guard, core.access)],
        exception_handlers={StillframeError: on_error, HTTPException: on_error},
    )


def _error(failure: Failed) -> Response:
    message = failure.message.encode(errors="replace").decode()
    response = json_response({"error": {"code": failure.code, "message": message}}, failure.status)
    response.headers[ERROR_HEADER.decode()] = failure.code
    return response


def _failure_info(failure: Failure | None) -> dict[str, Any] | None:
    return msgspec.structs.asdict(failure) if failure else None


def _is_from_another_origin(headers: Mapping[bytes, bytes]) -> bool:
    """A browser sends a remembered Basic password along with any site's form, a snapshot's included."""
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")
