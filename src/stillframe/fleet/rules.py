"""How long a page is served, and what may take its place. No I/O.

Every result goes through here, whichever worker rendered it.
"""

import enum
from typing import NamedTuple

import msgspec

from stillframe.config.service import CacheSettings
from stillframe.fleet.bundles import names_of
from stillframe.fleet.keys import RenderRequest
from stillframe.fleet.results import Failed, Rendered, Result
from stillframe.net.freshness import directives, http_time
from stillframe.render.snapshot import Health
from stillframe.store import Failure, Found, Page

_GONE = frozenset({404, 410, 451})
_PERMANENT_REDIRECTS = frozenset({301, 308})
_SLOW_DOWN = frozenset({429, 503})
_MAX_RETRY_AFTER_S = 3_600


class Freshness(enum.Enum):
    FRESH = enum.auto()
    STALE = enum.auto()
    """Served at once, while it is refreshed."""
    EXPIRED = enum.auto()
    """Served only if a new render fails."""
    MISSING = enum.auto()


class Ruling(NamedTuple):
    page: Page | None
    """To be offered to the store."""
    failure: Failure
    """To be remembered if there is no page, or the stored copy is preferred."""
    retry: bool
    slow_down_s: float | None = None
    """The origin asked for fewer requests, for this long if it is not 0."""


def freshness(found: Found, now: float, settings: CacheSettings, look: str) -> Freshness:
    """`look` is that of the present config: a page rendered under other settings has expired."""
    page = found.page
    if page is None or now >= page.keep_until:
        return Freshness.MISSING
    if page.extra.get("look", "") == look:
        if now < page.fresh_until:
            return Freshness.FRESH
        if now < page.fresh_until + settings.stale_s or found.in_sitemap:  # Its schedule vouches for it.
            return Freshness.STALE
    return Freshness.STALE if found.failure else Freshness.EXPIRED


def rule_on(
    result: Result,
    request: RenderRequest,
    *,
    key: str,
    started_at: float,
    now: float,
    settings: CacheSettings,
    look: str,
) -> Ruling:
    until = now + settings.failure_s
    if isinstance(result, Failed):
        failure = Failure(status=result.status, code=result.code, message=result.message, at=now, until=until)
        return Ruling(None, failure, retry=result.status >= 500)
    fresh_s, kept_s = lifetime(result, settings)
    extra = {
        "request": msgspec.to_builtins(request),
        "look": look,
        "final_url": result.final_url,
        "title": result.title,
        "problem": result.problem,
        "blank": result.blank,
        "bundles": names_of(result.bundles),
    }
    page = Page(
        key=key,
        status=result.status,
        headers=result.headers,
        etag=result.etag,
        health=result.health.value,
        verdict=result.verdict,
        text_length=result.text_length,
        started_at=started_at,
        rendered_at=now,
        fresh_until=now + fresh_s,
        keep_until=now + kept_s,
        extra={name: value for name, value in extra.items() if value},
        body=result.body,
    )
    code, message = _shortcoming(result, request.url)
    return Ruling(
        page,
        Failure(code=code, message=message, at=now, until=until),
        retry=result.health is Health.DEGRADED or result.status >= 500 or result.status in (408, 429),
        slow_down_s=retry_after_s(result.headers.get("retry-after", ""), now) if result.status in _SLOW_DOWN else None,
    )


def for_a_schedule(settings: CacheSettings, repeat_s: float | None) -> CacheSettings:
    """A page that is refreshed less often than others stays fresh until its turn, and is kept well beyond."""
    if not repeat_s or repeat_s <= settings.ttl_s:
        return settings
    kept_s = max(settings.stale_on_failure_s, 2 * repeat_s)
    return msgspec.structs.replace(settings, ttl_s=repeat_s, stale_on_failure_s=kept_s)


def lifetime(result: Rendered, settings: CacheSettings) -> tuple[float, float]:
    """For how many seconds a page is fresh, and for how many it is kept."""
    status = result.status
    # An app that throws while it starts leaves a blank page, and no other sign that it is broken.
    if is_an_error(status) or (result.health is Health.DEGRADED if status >= 300 else result.blank):
        return settings.failure_s, settings.failure_s
    ttl_s = min(settings.ttl_s, _origin_ttl_s(result.cache_control) or settings.ttl_s)
    if status < 300 or status in _PERMANENT_REDIRECTS:
        return ttl_s, ttl_s + max(settings.stale_s, settings.stale_on_failure_s)
    ttl_s = min(ttl_s, settings.not_found_s if status in _GONE else settings.temporary_redirect_s)
    return ttl_s, ttl_s


def replaces(new: Page, old: Page) -> bool:
    if new.rendered_at >= old.keep_until or old.status >= 400 or _is_blank(old):
        return True
    if is_an_error(new.status) or _is_blank(new):
        return False
    if new.health == Health.COMPLETE:
        return True
    # An app whose data failed to load often says "not found", or sends the visitor elsewhere.
    if new.status >= 300:
        return False
    if old.status >= 300:
        return True
    cleaner = old.health == Health.COMPLETE and old.extra.get("look") == new.extra.get("look")
    return not cleaner and new.text_length * 2 >= old.text_length


def retry_after_s(header: str, now: float) -> float:
    seconds = float(header) if header.strip().isdecimal() else (http_time(header) or now) - now
    return min(max(seconds, 0), _MAX_RETRY_AFTER_S)


def is_an_error(status: int) -> bool:
    """It says nothing about what belongs at the URL."""
    return status >= 400 and status not in _GONE


def _is_blank(page: Page) -> bool:
    return page.status < 300 and bool(page.extra.get("blank"))


def _origin_ttl_s(cache_control: str) -> float:
    """0 unless it is positive: `max-age=0` is usual on an app's shell, and says nothing about its content."""
    ages = {name: float(value) for name, value in directives(cache_control).items() if value.isdecimal()}
    return ages.get("s-maxage") or ages.get("max-age", 0)


def _shortcoming(result: Rendered, url: str) -> tuple[str, str]:
    if is_an_error(result.status):
        return "origin-status", f"{url} answered {result.status}"
    if result.health is Health.DEGRADED:
        return "degraded", result.problem or f"{url} is degraded"
    return "blank", f"{url} showed no text"
