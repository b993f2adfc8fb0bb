"""The OpenAPI description of the control port's API. Its schemas come from the types that the routes use."""

from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from stillframe.fleet.reports import FailedJob, QueueInfo, SitemapInfo, Status, Unwarmed, WorkerInfo
from stillframe.service import fleet_api as fleet
from stillframe.service.audits import AuditInfo
from stillframe.service.cache_api import PageQuery, Selection
from stillframe.service.history import Activity
from stillframe.service.monitoring_api import HostQuery, Key, SpanQuery, Target
from stillframe.service.pages import Facets, PageDetail, PageFilter, PageList, Trial

PATH = "/api/openapi.json"

_REFERENCE = "#/components/schemas/{name}"


class Problem(Struct):
    code: str
    message: str


class Error(Struct):
    error: Problem


class Queued(Struct):
    queued: int


class Purged(Struct):
    purged: int


class Unscheduled(Struct):
    unscheduled: int


class Sitemaps(Struct):
    sitemaps: list[SitemapInfo]


class Workers(Struct):
    workers: list[WorkerInfo]


class FailedJobs(Struct):
    jobs: list[FailedJob]


class _Operation(NamedTuple):
    takes: type | None
    """The query of a GET, or the body of a POST."""
    gives: type | None
    """None for plain text."""
    summary: str
    statuses: tuple[int, ...] = (200,)


_OPERATIONS = {
    "GET /api/status": _Operation(None, Status, "Pages, the queue, sitemaps, workers and warnings"),
    "GET /api/activity": _Operation(SpanQuery, Activity, "Requests and renders over time"),
    "GET /api/pages": _Operation(PageFilter, PageList, "Search and filter pages"),
    "GET /api/pages/facets": _Operation(HostQuery, Facets, "Count pages by host, status, health and verdict"),
    "GET /api/page": _Operation(Key, PageDetail, "One page, with its explanation, visits, job and last audit"),
    "GET /api/page/source": _Operation(Key, None, "A page's stored body"),
    "GET /api/page/markdown": _Operation(Key, None, "A page as Markdown"),
    "POST /api/page/audit": _Operation(Key, AuditInfo, "Start an audit, whose result comes with the page", (202,)),
    "POST /api/render": _Operation(Target, Trial, "Render an allowed URL now, and store it"),
    "GET /api/cache": _Operation(PageQuery, PageList, "List the pages of a URL or prefix"),
    "POST /api/cache/purge": _Operation(Selection, Purged, "Delete pages"),
    "POST /api/cache/refresh": _Operation(Selection, Queued, "Render pages again", (202,)),
    "POST /api/cache/warm": _Operation(fleet.Warm, Queued, "Queue the URLs that are not fresh", (202,)),
    "POST /api/cache/unwarmed": _Operation(fleet.Urls, Unwarmed, "Which of these URLs are pending, or have failed"),
    "GET /api/sitemaps": _Operation(fleet.SitemapQuery, Sitemaps, "List sitemaps"),
    "POST /api/sitemaps": _Operation(fleet.NewSitemap, SitemapInfo, "Add or change a sitemap", (200, 202)),
    "POST /api/sitemaps/remove": _Operation(fleet.SitemapName, Unscheduled, "Remove a sitemap"),
    "POST /api/sitemaps/render": _Operation(fleet.SitemapName, Queued, "Make all its pages due now", (202,)),
    "GET /api/queue": _Operation(None, QueueInfo, "Count jobs"),
    "POST /api/queue/pause": _Operation(None, QueueInfo, "Hold the jobs that no client is waiting for"),
    "POST /api/queue/resume": _Operation(None, QueueInfo, "End a pause"),
    "GET /api/queue/failed": _Operation(fleet.FailedQuery, FailedJobs, "List the jobs that gave up"),
    "POST /api/queue/retry": _Operation(fleet.Retry, Queued, "Queue one job that gave up, or all", (202,)),
    "GET /api/workers": _Operation(None, Workers, "List workers"),
    "GET /metrics": _Operation(None, None, "Prometheus metrics"),
}


@cache
def description() -> dict[str, Any]:
    kinds = dict.fromkeys([Error, *(kind for each in _OPERATIONS.values() for kind in each[:2] if kind)])
    references, schemas = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    content = {kind: {"application/json": {"schema": schema}} for kind, schema in zip(kinds, references, strict=True)}
    paths: dict[str, dict[str, Any]] = {}
    for name, (takes, gives, summary, statuses) in _OPERATIONS.items():
        method, path = name.lower().split()
        reply = {"description": summary, "content": content[gives] if gives else {"text/plain": {}}}
        operation: dict[str, Any] = {
            "operationId": method + path.removeprefix("/api").replace("/", "_"),
            "summary": summary,
            "responses": {
                **{str(status): reply for status in statuses},
                "default": {"description": "What went wrong", "content": content[Error]},
            },
        }
        if takes and method == "post":
            operation["requestBody"] = {"required": True, "content": content[takes]}
        elif takes:
            query = schemas[takes.__name__]
            operation["parameters"] = [
                {"name": field, "in": "query", "required": field in query["required"], "schema": schema}
                for field, schema in query["properties"].items()
            ]
        paths.setdefault(path, {})[method] = operation
    about = "Every call needs the admin token. Times are seconds since the epoch."
    schemes = {scheme: {"type": "http", "scheme": scheme} for scheme in ("bearer", "basic")}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Stillframe's control API", "version": version("stillframe"), "description": about},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": schemes},
        "security": [{scheme: []} for scheme in schemes],
    }
