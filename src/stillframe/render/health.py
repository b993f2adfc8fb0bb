"""Judges whether a page got everything that it needed."""

from collections.abc import Iterator

from stillframe.render.requests import Request
from stillframe.render.snapshot import Cause, Health
from stillframe.render.traffic import Traffic
from stillframe.urls import redacted

_FATAL = frozenset({"not-ready", "still-growing"})


def network_causes(traffic: Traffic, rejected_scripts: list[str]) -> Iterator[Cause]:
    for request in traffic.failures():
        yield _failure(request, request.fault or "")
    for request in traffic.unanswered():
        yield Cause("unanswered", f"{redacted(request.url)} was never answered in full", request.url)
    # A module is also rejected when one that it imports failed, which has been judged above.
    if rejected_scripts and not any(
        request.kind == "Script" and (request.error or request.fault) for request in traffic.log
    ):
        for request in traffic.log:
            if request.url in rejected_scripts and traffic.is_first_party(request):
                yield _failure(request, "the browser could not run it")


def deadline_cause(budget_ms: int, *, ready: bool | None, growing: bool) -> Cause:
    when = f"at the deadline of {budget_ms / 1000:g} s"
    if ready is False:
        return Cause("not-ready", f"window.prerenderReady was still false {when}")
    if growing:
        return Cause("still-growing", f"the text was still growing {when}")
    return Cause("deadline", f"the page was still busy {when}")


def health_of(causes: tuple[Cause, ...], *, thin: bool) -> Health:
    if not causes:
        return Health.COMPLETE
    return Health.UNFINISHED if thin or any(cause.kind in _FATAL for cause in causes) else Health.DEGRADED


def _failure(request: Request, fault: str) -> Cause:
    kind, what = ("script-failed", "the script") if request.kind == "Script" else ("data-failed", "the request for")
    return Cause(kind, f"{what} {redacted(request.url)} failed: {fault}", request.url)
