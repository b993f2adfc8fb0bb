"""Lets an app tell the crawl about pages that nothing links to."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote

HINT_HEADER = "x-prerender"

_LITERAL_REGEX = re.compile(r"\^?((?:[^\\.^$*+?()\[\]{}|]|\\\W)*)(?:(?<=/)\?)?(?:\$|\\Z)?")


def announce_pages(
    request: Any, headers: Any, paths: Iterable[str] | Callable[[], Iterable[str]], *, header: str = HINT_HEADER
) -> bool:
    """Add `paths` to the response's `headers` if `request`, or its headers, are the crawl's. Says whether it did.

    A function is only called then.
    """
    if not getattr(request, "headers", request).get(header):
        return False
    listed = [quote(path, safe="/%?=&:@+;") for path in (paths() if callable(paths) else paths)]
    if listed:
        headers[header] = ",".join(filter(None, [headers.get(header), *listed]))
    return bool(listed)


def flask_pages(app: Any) -> list[str]:
    """The paths of a Flask app that answer GET and take no parameters."""
    rules = (rule for rule in app.url_map.iter_rules() if "GET" in (rule.methods or ["GET"]))
    return sorted({rule.rule for rule in rules if "<" not in rule.rule and not (rule.websocket or rule.subdomain)})


def starlette_pages(app: Any) -> list[str]:
    """The same for Starlette and FastAPI, mounts included, without FastAPI's own documentation."""
    return sorted(set(_starlette_paths(app, "")))


def django_pages(urlconf: str | None = None) -> list[str]:
    """The same for Django, without the admin. Django does not tell which methods a view function accepts."""
    from django.urls import get_resolver

    return sorted(set(_django_paths(get_resolver(urlconf), "/")))


def _starlette_paths(app: Any, prefix: str) -> Iterator[str]:
    names = ("openapi_url", "docs_url", "redoc_url", "swagger_ui_oauth2_redirect_url")
    own = {getattr(getattr(app, "app", app), name, None) or getattr(app, name, None) for name in names}
    # Recent versions of FastAPI keep included routers nested.
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    for route in flatten(app.routes):
        path = getattr(route, "path", None)
        if path is None or "{" in path or path in own:
            continue
        if hasattr(route, "routes"):
            yield from _starlette_paths(route, prefix + path)
        elif hasattr(route, "methods") and (
            "GET" in route.methods if route.methods else hasattr(route.endpoint, "get")
        ):
            yield prefix + path


def _django_paths(resolver: Any, prefix: str) -> Iterator[str]:
    for entry in resolver.url_patterns:
        literal = _LITERAL_REGEX.fullmatch(entry.pattern.regex.pattern)
        if not literal or getattr(entry, "app_name", None) == "admin":
            continue
        path = prefix + re.sub(r"\\(\W)", r"\1", literal[1])
        if hasattr(entry, "url_patterns"):
            yield from _django_paths(entry, path)
        elif not hasattr(entry.callback, "view_class") or hasattr(entry.callback.view_class, "get"):
            yield path
