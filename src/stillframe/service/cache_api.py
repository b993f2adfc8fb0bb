"""The control port's API for listing, purging and refreshing pages by URL or prefix."""

from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from stillframe import store
from stillframe.errors import UsageError
from stillframe.service.api import json_body, json_response, query_as
from stillframe.service.core import Core
from stillframe.service.pages import PageFilter, Pages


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
        asked = PageFilter(search=scope.prefix, after=query.after, limit=query.limit)
        return json_response(await Pages(self._core).list(asked))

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
