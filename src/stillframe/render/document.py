"""Follows the main frame's navigations: status, redirects, and replies that are not pages."""

import asyncio
import base64
from collections.abc import Callable

from stillframe.browser.cdp import Json
from stillframe.browser.tab import Tab
from stillframe.config import Config
from stillframe.errors import RenderError, RenderLoop, StillframeError, Unreachable
from stillframe.render.lore import Lore
from stillframe.urls import absolute, host_and_port

SNAPSHOT_MARKER = "x-stillframe"
"""The header on every reply of ours."""
MAX_DOCUMENT_BYTES = 50 << 20
REDIRECT_STATUSES = frozenset({301, 302, 303, 307, 308})

_MOST_NAVIGATIONS = 20
_MOST_RELOADS = 5
_PAGE_TYPES = ("text/html", "application/xhtml+xml")
_PLAIN_CAUSES = {
    "CERT_AUTHORITY_INVALID": "its certificate is not signed by a trusted authority; `network.ca_file` adds one",
    "CERT_COMMON_NAME_INVALID": "its certificate is for another host name",
    "CERT_DATE_INVALID": "its certificate has expired or is not valid yet",
    "SSL_PROTOCOL_ERROR": "it does not speak TLS on that port",
    "EMPTY_RESPONSE": "the server closed the connection without answering",
    "UNSAFE_PORT": "browsers refuse to use that port",
}


class Again(Exception):
    """The render must start over, with what has been learnt."""


class Document:
    """`over` is set when there is nothing to settle: a redirect, a reply that is not a page, or an error."""

    def __init__(self, tab: Tab, config: Config, lore: Lore, wake: Callable[[], None]) -> None:
        self.url = ""
        self.status = 0
        self.headers: dict[str, str] = {}
        self.redirect: tuple[int, str] | None = None
        self.content: bytes | None = None
        self.error: Exception | None = None
        self.over = False
        self.navigating = False
        self.commits = 0
        self._tab = tab
        self._config = config
        self._lore = lore
        self._wake = wake
        self._navigations = 0
        self._reloads = 0
        self._reading: asyncio.Task[None] | None = None

    def expect(self, url: str) -> None:
        """A navigation that we ask for is no redirect."""
        self.url, self.status, self.headers = url, 0, {}
        self.redirect, self.content, self.error = None, None, None
        self.over, self.navigating = False, True
        self.commits = self._navigations = self._reloads = 0

    def admit(self, event: Json) -> bool:
        """Whether a navigation's request may be sent."""
        url = _url_of(event)
        self._navigations += 1
        if self._navigations > _MOST_NAVIGATIONS or self._reloads > _MOST_RELOADS:
            self._end(error=RenderError("it redirects or reloads in a loop"))
        elif self._navigations > 1 and not self._tab.kind.policy.allows_page(url):
            self._end(redirect=(302, url))
        self.navigating = not self.over
        return not self.over

    def receive(self, event: Json) -> None:
        """Decide on a navigation that is paused at its response."""
        url, status = _url_of(event), event.get("responseStatusCode")
        if status is None or self.over:
            return self._resume(event)
        headers = _joined(event["responseHeaders"])
        by_script = self.commits > 0 and "redirectedRequestId" not in event
        kind = headers.get("content-type", "text/html").partition(";")[0].strip().lower()
        is_page = kind in _PAGE_TYPES and not headers.get("content-disposition", "").startswith("attachment")
        target = absolute(headers["location"], url) if status in REDIRECT_STATUSES and "location" in headers else None
        if "accept-ch" in headers or "www-authenticate" in headers:
            self._tab.reusable = False
        if self.commits and not target and (not is_page or status in (204, 205)):
            self.navigating = False  # A download leaves the visitor on the page.
            self._wake()
        elif SNAPSHOT_MARKER in headers:
            self._end(error=RenderLoop("the origin answered with a snapshot; let requests with X-Prerender through"))
        elif by_script and event["request"]["method"] == "GET" and self._relays(url):
            self._end(redirect=(302, url))
        else:
            self._reloads += _same_page(target or url, self.url) and (by_script or target is not None)
            self.status, self.headers = status, headers
            if target and not self._relays(target):
                return self._resume(event)
            if target:
                self._end(redirect=(status, target))
            elif not is_page:
                return self._read_body(event)
            elif status in (204, 205) or headers.get("content-length") == "0":
                self._end()
            elif self._is_too_large():
                self._end(error=too_large())
            elif not self.commits and self._lore.document_changed(url, headers) and self._tab.has_cache:
                self._end(error=Again())
            else:
                return self._resume(event)
        return self._abort(event)

    def commit(self, frame: Json) -> None:
        if "unreachableUrl" not in frame:
            self.url = frame["url"] + frame.get("urlFragment", "")
            self.commits += 1
            self.navigating = False
            self._wake()

    def fail(self, url: str, error_text: str) -> None:
        """The network ended a navigation."""
        if self.over:
            return
        name = error_text.removeprefix("net::ERR_")
        if name == "ABORTED" and self.commits:
            self.navigating = False
            self._wake()
        elif name in ("HTTP_RESPONSE_CODE_FAILURE", "INVALID_AUTH_CREDENTIALS") and self.status >= 400:
            self._end()
        elif self.commits and self._relays(url):
            self._end(redirect=(302, url))
        elif refusal := self._tab.guard.failure(*host_and_port(url)):
            self._end(error=refusal)
        else:
            plain = _PLAIN_CAUSES.get(name, "its certificate is not valid" if name.startswith("CERT") else None)
            self._end(error=Unreachable(f"{plain or 'the connection failed'} ({error_text})"))

    def _relays(self, target: str) -> bool:
        # A redirect to the page itself sets a cookie first, which only following it can use.
        if _same_page(target, self.url):
            return False
        follow = self._config.navigation.follow_redirects
        return not (follow and target.startswith(("http:", "https:")) and self._tab.kind.policy.allows_page(target))

    def _is_too_large(self) -> bool:
        length = self.headers.get("content-length", "")
        return length.isdecimal() and int(length) > MAX_DOCUMENT_BYTES

    def _read_body(self, event: Json) -> None:
        if self._is_too_large():
            self._end(error=too_large())
            self._abort(event)
        else:
            self._reading = asyncio.create_task(self._read(event))

    async def _read(self, event: Json) -> None:
        call, body = self._tab.session.call, bytearray()
        self._tab.reusable = False
        try:
            stream = (await call("Fetch.takeResponseBodyAsStream", {"requestId": event["requestId"]}))["stream"]
            piece: Json = {"eof": False}
            while not piece["eof"]:
                piece = await call("IO.read", {"handle": stream, "size": 1 << 20})
                body += base64.b64decode(piece["data"]) if piece.get("base64Encoded") else piece["data"].encode()
                if len(body) > MAX_DOCUMENT_BYTES:
                    raise too_large()
            self.content = bytes(body)
            self._end()
        except StillframeError as error:
            self._end(error=error)
        self._abort(event)

    def _resume(self, event: Json) -> None:
        self._tab.session.send("Fetch.continueRequest", {"requestId": event["requestId"]})

    def _abort(self, event: Json) -> None:
        self._tab.session.send("Fetch.failRequest", {"requestId": event["requestId"], "errorReason": "Aborted"})

    def _end(self, *, redirect: tuple[int, str] | None = None, error: Exception | None = None) -> None:
        self.redirect, self.error, self.over, self.navigating = redirect, error, True, False
        self._wake()


def too_large() -> RenderError:
    return RenderError(f"its document is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MB")


def _url_of(event: Json) -> str:
    request = event["request"]
    return str(request["url"] + request.get("urlFragment", ""))


def _same_page(one: str, other: str) -> bool:
    return one.partition("#")[0] == other.partition("#")[0]


def _joined(entries: list[Json]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for entry in entries:
        name = entry["name"].lower()
        if name != "set-cookie":
            headers[name] = f"{headers[name]}, {entry['value']}" if name in headers else entry["value"]
    return headers
