"""A request that a page made, as far as settling and health care."""

import re
from dataclasses import dataclass, field

from stillframe.browser.cdp import Json

DATA_KINDS = frozenset({"XHR", "Fetch"})
STREAM_KINDS = frozenset({"EventSource", "WebSocket"})

_ATTEMPT_MARKS = re.compile(r"(?<=[?&])(?:(?:_|t|ts|cb|r|attempt|retry|try)=[^&]*|[^&=]*=(?:\d{10,}|0\.\d{6,}))(?:&|$)")
_SESSION_IDS = re.compile(r"(?<==)(?=[\w-]{0,64}\d)[\w-]{12,}")


@dataclass(slots=True, eq=False)
class Request:
    id: str
    url: str
    method: str
    kind: str
    """Chromium's resource type, or `Frame` for the document of a subframe."""
    sent: Json
    in_subframe: bool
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
    routine: bool = False
    """It repeats requests that brought nothing new."""
    dismissed: bool = False
    """The page does not wait for it."""

    @property
    def response_headers(self) -> dict[str, str]:
        return {name.lower(): value for name, value in self.response.get("headers", {}).items()}

    @property
    def endpoint(self) -> str:
        return f"{self.method} {self.url.partition('?')[0]}"

    @property
    def question(self) -> str:
        """Equal for a request and its repeats, though they carry a cache buster or an attempt number."""
        if self.kind == "Script":
            return self.endpoint
        return f"{self.method} {_ATTEMPT_MARKS.sub('', self.url).rstrip('?&')} {self.sent.get('postData', '')}"

    @property
    def poll_key(self) -> str:
        """Equal for the same long poll on another visit, which has another session id."""
        return _SESSION_IDS.sub("", self.question)[:2000]

    @property
    def fault(self) -> str | None:
        """Why a script or data request brought nothing of use."""
        if self.blocked or self.dismissed:
            return None
        if self.kind == "Script":
            if self.status >= 400:
                return f"status {self.status}"
            # A server with a single-page fallback answers for a missing chunk with its HTML and a 200.
            if self.media_type == "text/html" and self.url.partition("?")[0].endswith((".js", ".mjs")):
                return "the server sent HTML instead"
        elif self.kind not in DATA_KINDS:
            return None
        elif self.status == 429 or self.status >= 500:
            return f"status {self.status}"
        return None if self.aborted else self.error
