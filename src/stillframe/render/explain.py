"""Records why a render went as it did, and puts that into words."""

from collections.abc import Callable, Iterator, Mapping

from stillframe.render.requests import Request
from stillframe.render.snapshot import Explanation, RequestRecord, Snapshot, Wait
from stillframe.render.traffic import Traffic
from stillframe.urls import redacted

CRAWLER_LIMITS = (("Bing flags documents over", 1_000_000), ("Googlebot reads only the first", 2_000_000))

_MOST_WAITS = 10
_MOST_REQUESTS = 500
_MOST_URL_CHARS = 2_000
_SHOWN = 10


def explanation_of(traffic: Traffic, waits: Mapping[str, float], console_errors: list[str]) -> Explanation:
    longest = sorted(waits.items(), key=lambda wait: -wait[1])[:_MOST_WAITS]
    requests = traffic.log
    if len(requests) > _MOST_REQUESTS:
        requests = sorted(
            requests, key=lambda request: not (request.error or request.fault or request.kind == "Script")
        )
        requests = sorted(requests[:_MOST_REQUESTS], key=lambda request: request.started)
    return Explanation(
        tuple(Wait(what[:_MOST_URL_CHARS], round(seconds * 1000, 1)) for what, seconds in longest),
        tuple(_record(request, traffic, requests[0].started) for request in requests),
        tuple(console_errors),
    )


def bundles_of(traffic: Traffic, digest_of: Callable[[str], str | None]) -> dict[str, str]:
    bundles = {}
    for request in traffic.log:
        if request.kind in ("Script", "Stylesheet") and request.status == 200 and traffic.is_first_party(request):
            headers = request.response_headers
            validator = headers.get("etag") or headers.get("last-modified")
            bundles[request.url] = digest_of(request.url) or validator or str(request.size)
    return bundles


def describe(snapshot: Snapshot) -> str:
    """A report for a terminal. What came from the page is made printable."""
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in _lines(snapshot))


def _record(request: Request, traffic: Traffic, zero: float) -> RequestRecord:
    error = "blocked" if request.blocked else request.fault or (None if request.aborted else request.error)
    return RequestRecord(
        request.url[:_MOST_URL_CHARS],
        request.kind,
        request.status,
        error,
        traffic.is_first_party(request),
        round((request.started - zero) * 1000, 1),
        round((request.ended - request.started) * 1000, 1) if request.ended else None,
    )


def _lines(snapshot: Snapshot) -> Iterator[str]:
    timings, verdict, explanation = snapshot.timings, snapshot.verdict, snapshot.explanation
    yield f"{snapshot.url} ({snapshot.device})"
    origin = f" (the origin said {snapshot.origin_status})" if snapshot.origin_status != snapshot.status else ""
    yield f"Status   {snapshot.status}{origin}"
    if snapshot.final_url != snapshot.url:
        yield f"Ended at {snapshot.final_url}"
    yield f"Health   {snapshot.health}"
    yield from (f"         {cause.message}" for cause in snapshot.causes[:_SHOWN])
    yield "Verdict  indexable" if verdict.indexable else f"Verdict  not indexable ({verdict.reason}): {verdict.detail}"
    size = len(snapshot.html.encode())
    yield f"Size     {size:,} bytes of HTML, {snapshot.text_length:,} characters of text"
    for rule, limit in CRAWLER_LIMITS:
        yield f"         {rule} {limit / 1e6:g} MB: {'TOO LARGE, ' * (size > limit)}{size / limit:.0%} of that"
    yield f"Time     {timings.total_ms:,.0f} ms, in which the page's clock skipped {timings.skipped_ms:,.0f} ms"
    running_ms = max(timings.settle_ms - sum(wait.ms for wait in explanation.waits), 0)
    phases = [
        (timings.queue_ms, "waiting for a turn"),
        (timings.tab_ms, "starting a browser or a tab"),
        (timings.navigate_ms, "waiting for the document"),
        *((wait.ms, f"waiting for {redacted(wait.what)}") for wait in explanation.waits),
        (running_ms, "running the page's scripts and timers"),
        (timings.capture_ms, "capturing"),
    ]
    yield from (f"{ms:>14,.0f} ms  {what}" for ms, what in phases if ms >= 1)
    failed = [request for request in explanation.requests if request.error or request.status >= 400]
    still_open = [request for request in explanation.requests if request.duration_ms is None]
    yield from _listed("Failed requests", [f"{_named(each)}: {each.error or each.status}" for each in failed])
    yield from _listed("Still open", [_named(each) for each in still_open])
    yield from _listed("Console errors", list(explanation.console_errors))


def _named(request: RequestRecord) -> str:
    return f"{redacted(request.url)} ({request.kind}{'' if request.first_party else ', third party'})"


def _listed(title: str, items: list[str]) -> Iterator[str]:
    if items:
        yield title
        yield from (f"         {item}" for item in items[:_SHOWN])
        if len(items) > _SHOWN:
            yield f"         and {len(items) - _SHOWN} more"
