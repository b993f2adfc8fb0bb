"""A request that a page made, as far as settling and health care."""

import re
import time
from dataclasses import dataclass, field

from stillframe.browser.cdp import Json

DATA_KINDS = frozenset({"XHR", "Fetch"})
STREAM_KINDS = frozenset({"EventSource", "WebSocket"})

_ATTEMPT_MARK = re.compile(r"(?:_|attempt|retry|try|cb|nocache)=\w*|(?:[^=]*=)?0\.\d{6,}")
_TIME_MARK = re.compile(r"(?:[^=]*=)?(\d{10})(?:\d{3})?")
_SESSION_IDS = re.compile(r"(?<==)(?=[\w-]{0,64}\d)[\w-]{16,}")
_NOTICED_WAIT_S = 0.1
_GIVING_UP_S = 1.0


@dataclass(slots=True, eq=False)
class Request:
    id: str
    url: str
    method: str
    kind: str
    """Chromium's resource type, or `Frame` for the document of a subframe."""
    sent: Json
    in_subframe: bool
    by_parser: bool
    started: float
    heard: float
    """When it last showed a sign of life."""
    hops: list[tuple[Json, Json, float]] = field(default_factory=list)
    """For each redirect: its response, the request that followed, and when."""
    response: Json = field(default_factory=dict)
    answered: float | None = None
    status: int = 0
    media_type: str = ""
    error: str | None = None
    aborted: bool = False
    blocked: bool = False
    """Refused by the config or by the page's own policy, which a visitor's browser would do too."""
    ended: float | None = None
    size: int = 0
    messages: int = 0
    awaits_reply: bool = True
    """For a stream: nothing has come since it opened, or since the page last sent something."""
    mark: str = ""
    """What the agent calls this fetch, or once it is answered its response: a URL and how many came before."""
    unheeded: bool = False
    """A beacon, or a response whose body nobody reads."""
    repeat: bool = False
    """It follows several like it that brought nothing new."""
    dismissed: bool = False
    """The render does not wait for it, and its fate says nothing about the page."""

    @property
    def response_headers(self) -> dict[str, str]:
        return {name.lower(): value for name, value in self.response.get("headers", {}).items()}

    @property
    def endpoint(self) -> str:
        return f"{self.method} {self.url.partition('?')[0]}"

    @property
    def question(self) -> str:
        """Equal for a request and its repeats, though they carry a cache buster or an attempt number."""
        query = "&".join(part for part in self.url.partition("?")[2].split("&") if not _marks_an_attempt(part))
        body = self.sent.get("postData", self.id if self.sent.get("hasPostData") else "")
        return f"{self.endpoint}?{query} {body}"

    @property
    def poll_key(self) -> str:
        """Equal for the same long poll on another visit, which has another session id."""
        return str(hash(_SESSION_IDS.sub("", self.question)))

    @property
    def is_finite(self) -> bool:
        """Whether its body, unlike a stream's, will come to an end."""
        return self.media_type.endswith(("/json", "+json")) or "content-length" in self.response_headers

    @property
    def fault(self) -> str | None:
        """Why it brought nothing of use."""
        if self.blocked or self.dismissed:
            return None
        if self.kind in DATA_KINDS or (self.kind in STREAM_KINDS and not self.messages):
            if self.status == 429 or self.status >= 500:
                return f"status {self.status}"
        elif self.kind != "Script" and (self.kind != "Stylesheet" or self.by_parser):
            return None
        elif self.status >= 400:
            return f"status {self.status}"
        elif self.media_type == "text/html" and self.url.partition("?")[0].endswith((".js", ".mjs")):
            return "the server sent HTML instead"  # As a single-page fallback does for a missing chunk.
        if self.aborted:
            return "the page gave up waiting" if not self.status and self._open_s > _NOTICED_WAIT_S else None
        return self.error

    @property
    def is_minor(self) -> bool:
        """Whether its fault counts only on a thin page. Pages do without these, and drop what they no longer need."""
        dropped = self.aborted and not self.status and self._open_s < _GIVING_UP_S
        return dropped or self.kind in STREAM_KINDS or self.kind == "Stylesheet"

    def makes_up_for(self, failed: "Request") -> bool:
        """Whether this success is a repeat of `failed`, rather than another request that ran beside it."""
        if failed.aborted and not failed.status:
            return self.started > failed.started
        return self.started >= (failed.answered or failed.ended or 0)

    @property
    def _open_s(self) -> float:
        return (self.ended or time.monotonic()) - self.started


def _marks_an_attempt(parameter: str) -> bool:
    if stamp := _TIME_MARK.fullmatch(parameter):
        return abs(int(stamp[1]) - time.time()) < 3600
    return _ATTEMPT_MARK.fullmatch(parameter) is not None
