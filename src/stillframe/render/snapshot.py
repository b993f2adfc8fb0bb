"""The result of a render."""

import enum
from typing import Any

from msgspec import Struct, field


class Health(enum.StrEnum):
    COMPLETE = "complete"
    DEGRADED = "degraded"
    """Something that the page asked for is missing, but it has content."""
    UNFINISHED = "unfinished"
    """Not fit to be served. The status is 504."""


class Cause(Struct, frozen=True):
    """One reason why a snapshot is not complete."""

    kind: str
    """`script-failed`, `data-failed`, `unanswered`, `deadline`, `not-ready` or `still-growing`."""
    message: str
    url: str | None = None


class Verdict(Struct, frozen=True):
    """Whether a search engine would index the page at this URL."""

    indexable: bool = True
    reason: str | None = None
    """`http-error`, `redirect`, `noindex`, `canonical-mismatch` or `canonical-variant`."""
    detail: str | None = None


class Timings(Struct, kw_only=True):
    """Milliseconds spent in each phase."""

    queue_ms: float = 0
    tab_ms: float = 0
    navigate_ms: float = 0
    settle_ms: float = 0
    capture_ms: float = 0
    total_ms: float = 0
    skipped_ms: float = 0
    """How far the page's clock jumped. It is no part of the total."""


class Wait(Struct, frozen=True):
    what: str
    """A URL, or the name of a setting or signal."""
    ms: float


class RequestRecord(Struct, frozen=True):
    url: str
    kind: str
    """Chromium's resource type, such as `Document`, `Script`, `XHR` or `Fetch`."""
    status: int
    """0 without a response."""
    error: str | None
    first_party: bool
    start_ms: float
    duration_ms: float | None
    """None if it was still open."""


class Explanation(Struct, frozen=True):
    """Why the render took as long as it did, and what went wrong on the way."""

    waits: tuple[Wait, ...] = ()
    """The longest first."""
    requests: tuple[RequestRecord, ...] = ()
    console_errors: tuple[str, ...] = ()


class Snapshot(Struct, kw_only=True):
    url: str
    """The URL that was asked for."""
    final_url: str
    """Where the page ended up, after followed redirects and its own route changes."""
    device: str
    status: int
    """What to answer a crawler: the origin's status, unless a meta tag, a script or the health says otherwise."""
    origin_status: int
    headers: dict[str, str] = field(default_factory=dict)
    """Headers to send with the snapshot, with names in lower case."""
    origin_headers: dict[str, str] = field(default_factory=dict)
    """All of the document's response headers but `set-cookie`."""
    redirect: str | None = None
    """The absolute target, when the status is a redirect."""
    html: str = ""
    content: bytes | None = None
    """The body, when another format was asked for or the origin did not send a page."""
    title: str = ""
    description: str = ""
    text_length: int = 0
    health: Health = Health.COMPLETE
    causes: tuple[Cause, ...] = ()
    verdict: Verdict = Verdict()
    timings: Timings = field(default_factory=Timings)
    explanation: Explanation = Explanation()
    bundles: dict[str, str] = field(default_factory=dict)
    """The first-party scripts and style sheets, each with a fingerprint that changes when the file does."""
    screenshot: bytes | None = None
    """A PNG of the same render, if one was asked for."""
    probes: dict[str, Any] = field(default_factory=dict)

    @property
    def body(self) -> bytes:
        return self.html.encode() if self.content is None else self.content

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "text/html; charset=utf-8")

    def problem(self) -> str:
        """One line on what is wrong with it, naming the URL."""
        shown = "; ".join(cause.message for cause in self.causes[:3])
        more = f"; and {len(self.causes) - 3} more" if len(self.causes) > 3 else ""
        return f"{self.url} is {self.health}: {shown}{more}"
