"""`/<url>`, which brycekahle/prerender and prerender.io share, and the latter's `/render` and `/recache`."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from msgspec import Meta, Struct

from stillframe.config import Config
from stillframe.errors import Refused, UsageError
from stillframe.fleet.keys import RenderRequest
from stillframe.service.calls import Ask, Call, HttpError, Recache, Side, options_from, query_of, url_in_path

MAX_RECACHE_URLS = 1_000

_PICTURE_WIDTH, _PICTURE_HEIGHT = 1440, 718
# nginx's `rewrite`, which prerender.io's recipe uses, escapes these three once more and sends no query.
_REWRITTEN = re.compile(r"(?:[^%?]|%25|%23)*+%3F[^=/?]*+=(?:[^%?]|%25|%23|%3F)*+")


class _Render(Struct, rename="camel"):
    url: str
    render_type: Literal["html", "markdown", "png", "jpeg", "pdf", "har"] = "html"
    fullpage: bool = False
    width: Side | None = None
    height: Side | None = None
    user_agent: Annotated[str, Meta(max_length=1_024)] | None = None
    follow_redirects: bool | None = None
    javascript: str | None = None
    device: str = ""


class _Recache(Struct, rename="camel"):
    url: str | None = None
    urls: Annotated[list[str], Meta(max_length=MAX_RECACHE_URLS)] = []
    adaptive_type: str | None = None


def read(method: str, path: str, query: str, body: dict[str, Any], config: Config) -> Call | None:
    if path in ("/render", "/render/"):
        given = {name: value for name, value in (query_of(query) | body).items() if value not in ("", None)}
        if "url" not in given:
            raise UsageError("url is required, as in /render?url=https%3A%2F%2Fexample.com%2F")
        return _ask(options_from(given, _Render), config)
    if path == "/recache":
        if method != "POST":
            raise HttpError(405, "/recache takes a POST with a JSON body")
        options = options_from(body, _Recache)
        if not (urls := [options.url, *options.urls] if options.url else options.urls):
            raise UsageError("url is required, or a list of `urls`")
        return Recache(urls, options.adaptive_type)
    return None


def read_plain(target: str) -> Ask:
    text = target[1:]
    if not text:
        raise UsageError("url is required, as in /https://example.com/")
    if "%3F" in text and _REWRITTEN.fullmatch(text):
        return Ask(RenderRequest(url=unquote(text)))
    return Ask(RenderRequest(url=url_in_path(text)))


def _ask(options: _Render, config: Config) -> Ask:
    if options.javascript and not config.allow_scripts:
        raise Refused("running a caller's script is switched off; `allow_scripts = true` switches it on")
    markdown = options.render_type == "markdown"
    picture = options.render_type in ("png", "jpeg")
    sized = picture and not options.device
    follow = options.follow_redirects
    request = RenderRequest(
        url=options.url,
        device=options.device or (config.default_device if picture else ""),
        format="html" if markdown else options.render_type,
        full_page=options.fullpage and picture,
        follow_redirects=None if follow == config.navigation.follow_redirects else follow,
        width=options.width or (_PICTURE_WIDTH if sized else None),
        height=options.height or (_PICTURE_HEIGHT if sized else None),
        user_agent=options.user_agent,
        script=options.javascript,
    )
    own = options.width or options.height or options.user_agent or options.javascript
    return Ask(request, shared=not own, markdown=markdown)
