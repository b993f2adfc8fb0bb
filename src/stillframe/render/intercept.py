"""Decides on each request before it leaves the browser."""

from stillframe.browser.cdp import Json
from stillframe.browser.tab import Tab
from stillframe.config import Config
from stillframe.render.document import Document
from stillframe.render.trackers import COLLECTOR_PATTERNS, is_collector
from stillframe.urls import origin_of

_REVALIDATED = ("Document", "XHR", "Fetch", "Other")
_KINDS = {
    "media": "Media", "font": "Font", "stylesheet": "Stylesheet", "script": "Script", "xhr": "XHR", "fetch": "Fetch",
    "ping": "Ping",
}  # fmt: skip


class Interceptor:
    def __init__(self, tab: Tab, config: Config, document: Document) -> None:
        self._tab = tab
        self._config = config
        self._document = document
        self._blocked = frozenset(config.block.resource_types) - {"image"}

    def settings(self) -> dict[str, Json]:
        """Only requests that may need a decision are paused, since each pause costs a round trip."""
        block = self._config.block
        kinds = [*_REVALIDATED, *(kind for name, kind in _KINDS.items() if name in self._blocked)]
        patterns: list[Json] = [{"resourceType": kind} for kind in kinds]
        if block.url_patterns or self._blocked - _KINDS.keys():
            patterns = [{"urlPattern": "*"}]
        elif block.trackers:
            patterns += ({"urlPattern": pattern} for pattern in COLLECTOR_PATTERNS)
        return {"Fetch.enable": {"patterns": patterns}}

    def paused(self, event: Json) -> None:
        if "responseStatusCode" in event or "responseErrorReason" in event:
            return self._document.receive(event)
        request, kind = event["request"], event["resourceType"]
        url: str = request["url"]
        block = self._config.block
        is_navigation = kind == "Document" and event.get("frameId") == self._tab.frame_id
        if is_navigation:
            if not self._document.admit(event):
                return self._reply(event, "Fetch.failRequest", errorReason="Aborted")
        elif kind.lower() in self._blocked or any(pattern in url for pattern in block.url_patterns):
            return self._reply(event, "Fetch.failRequest", errorReason="BlockedByClient")
        elif block.trackers and is_collector(url):
            return self._reply(event, "Fetch.fulfillRequest", responseCode=204, responseHeaders=_permit(request))
        added = {}
        if is_navigation or origin_of(url) == origin_of(self._document.url):
            added["X-Prerender"] = "1"
        if kind in _REVALIDATED and request["method"] == "GET":
            added["Cache-Control"] = "max-age=0"
        return self._reply(
            event, "Fetch.continueRequest", headers=_with(request, added), interceptResponse=is_navigation
        )

    def _reply(self, event: Json, method: str, **params: object) -> None:
        self._tab.session.send(method, {"requestId": event["requestId"], **params})


def _with(request: Json, added: dict[str, str]) -> list[Json]:
    own = {name.lower() for name in request["headers"]}
    headers = request["headers"] | {name: value for name, value in added.items() if name.lower() not in own}
    return [{"name": name, "value": value} for name, value in headers.items()]


def _permit(request: Json) -> list[Json]:
    """Headers that satisfy CORS, whatever the request asks for."""
    asked = {name.lower(): value for name, value in request["headers"].items()}
    return [
        {"name": "Access-Control-Allow-Origin", "value": asked.get("origin", "*")},
        {"name": "Access-Control-Allow-Credentials", "value": "true"},
        {"name": "Access-Control-Allow-Headers", "value": asked.get("access-control-request-headers", "*")},
    ]
