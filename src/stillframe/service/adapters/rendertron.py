"""Rendertron's `/render/`, `/screenshot/`, `/invalidate/` and `/_ah/health`. The outer query is never the page's."""

import functools
import zoneinfo
from urllib.parse import unquote

from msgspec import Struct

from stillframe.config import Config
from stillframe.errors import UsageError
from stillframe.fleet.keys import RenderRequest
from stillframe.service.calls import Ask, Call, Invalidate, Probe, Side, options_from, query_of, url_in_path

_PICTURE_SIDE = 1_000

_time_zones = functools.cache(zoneinfo.available_timezones)


class _Options(Struct, rename="camel"):
    mobile: str | None = None
    timezone_id: str = ""
    refresh_cache: str = ""
    width: Side | None = None
    height: Side | None = None


def read(path: str, query: str, config: Config) -> Call | None:
    if path == "/_ah/health":
        return Probe(plain=True)
    route, slash, rest = path[1:].partition("/")
    if route == "invalidate" and slash:
        return Invalidate(_url(rest) or None)
    if route not in ("render", "screenshot") or not rest:
        return None
    options = options_from(query_of(query), _Options)
    if options.timezone_id and options.timezone_id not in _time_zones():
        raise UsageError("timezoneId is not a time zone; use an IANA name such as Europe/Paris")
    picture = route == "screenshot"
    request = RenderRequest(
        url=_url(rest),
        device=config.default_device if options.mobile is None else "mobile",
        format="jpeg" if picture else "html",
        follow_redirects=True,
        base=not picture,
        timezone=options.timezone_id or None,
        width=(options.width or _PICTURE_SIDE) if picture else None,
        height=(options.height or _PICTURE_SIDE) if picture else None,
    )
    own_size = picture and (request.width, request.height) != (_PICTURE_SIDE, _PICTURE_SIDE)
    return Ask(request, shared=not own_size, force=options.refresh_cache.lower() == "true", rendertron=True)


def _url(text: str) -> str:
    # A page's query can only be given escaped here, and callers often escape nothing but that.
    url = url_in_path(text)
    if url is text and (mark := text.upper().find("%3F")) >= 0:
        return text[:mark] + unquote(text[mark:], errors="surrogateescape")
    return url
