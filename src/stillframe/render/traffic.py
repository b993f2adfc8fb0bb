"""Follows a page's requests, and says for how long they hold the render."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from stillframe.browser.cdp import Json, Listener
from stillframe.browser.tab import Tab
from stillframe.config import Config
from stillframe.render.lore import Lore
from stillframe.render.requests import DATA_KINDS, STREAM_KINDS, Request
from stillframe.render.trackers import is_collector, is_tracking_site
from stillframe.urls import host_and_port, host_of, site_of

MAX_REQUESTS = 20_000
"""Later requests still hold the render and count for its health, but are not listed."""

_NEVER_HOLD = frozenset({"Ping", "Prefetch", "Media", "Manifest", "CSPViolationReport", "Preflight", "TextTrack"})
_ESSENTIAL = DATA_KINDS | {"Script", "Stylesheet", "Document"}
_KNOWN_LONG_POLL_S = 0.5
_FIRST_MESSAGE_S = 1.5
_NEXT_MESSAGE_S = 0.6
_FIRST_MESSAGES = 5
_STREAM_S = 5.0
_ROUTINE_REPEATS = 5
_ROUTINE_S = 3.0


class Hold(NamedTuple):
    until: float
    request: Request | None
    by_third_party: bool


class Traffic:
    def __init__(self, tab: Tab, config: Config, lore: Lore, wake: Callable[[], None], *, patient: bool) -> None:
        """A `patient` render waits in full even for endpoints that are known as long polls."""
        self.log: list[Request] = []
        self.open: dict[str, Request] = {}
        self.cookie_setters: set[str] = set()
        """By request id. No other event shows that header."""
        self.events = 0
        self.answers = 0
        self.thin = True
        self.third_party_left_s = config.settle.third_party_ms / 1000
        self._tab = tab
        self._config = config
        self._lore = lore
        self._wake = wake
        self._patient = patient
        self._site = site_of(host_of(tab.kind.origin))
        self._script_hosts: set[str] = set()
        self._failures: dict[str, Request] = {}
        self._repeats: Counter[str] = Counter()
        self._last_news = self._last_growth = time.monotonic()
        self._ready = False
        self._arrivals: dict[str, asyncio.Future[bool]] = {}
        self._essential = _ESSENTIAL | STREAM_KINDS | ({"Image", "Font"} if tab.kind.images else set())

    def listeners(self) -> dict[str, Listener]:
        return {
            "Network.requestWillBeSent": self._sent,
            "Network.responseReceived": self._answered,
            "Network.responseReceivedExtraInfo": self._raw_headers,
            "Network.dataReceived": self.streamed,
            "Network.loadingFinished": self._finished,
            "Network.loadingFailed": self.failed,
            "Network.eventSourceMessageReceived": self._message,
            "Network.webSocketCreated": self._socket_created,
            "Network.webSocketHandshakeResponseReceived": self._answered,
            "Network.webSocketFrameSent": self._socket_spoke,
            "Network.webSocketFrameReceived": self._message,
            "Network.webSocketClosed": self._finished,
        }

    def begin_document(self, url: str, request_id: str) -> None:
        """Forget the previous document's requests."""
        self._site = site_of(host_of(url))
        self.open = {key: request for key, request in self.open.items() if key == request_id}
        self._failures.clear()
        self._ready = False

    def note_growth(self) -> None:
        self._last_growth = time.monotonic()

    def note_ready(self) -> None:
        """The page says that it is ready, so what it has open is not needed, and what it asks for next is a bonus."""
        if not self._ready:
            self._ready = True
            for request in self.open.values():
                request.dismissed = request.kind != "Document"

    def dismiss(self, urls: list[str]) -> None:
        """Stop waiting for beacons, and for bodies that nobody reads."""
        for request in self.open.values():
            unheeded = request.url in urls
            if request.kind == "Fetch" and request.status:
                request.awaits_reply = not unheeded
            elif unheeded and (request.kind == "Script" or request.method != "GET"):
                request.kind = "Ping"

    def forget(self, request_id: str) -> None:
        self._end(request_id)

    async def arrives_whole(self, request_id: str) -> bool:
        if request_id not in self.open:
            return any(request.id == request_id and not request.error for request in reversed(self.log))
        return await self._arrivals.setdefault(request_id, asyncio.get_running_loop().create_future())

    def is_first_party(self, request: Request) -> bool:
        if request.in_subframe:
            return False
        host, port = host_and_port(request.url)
        site = site_of(host)
        if site == self._site or not host:
            return True
        if is_tracking_site(site) or is_collector(request.url):
            return False
        return self.thin or host in self._script_hosts or self._tab.kind.policy.names(host, port)

    def failures(self) -> Iterator[Request]:
        """First-party requests that failed, and of which no repeat succeeded."""
        return filter(self.is_first_party, self._failures.values())

    def unanswered(self) -> Iterator[Request]:
        for request in self.open.values():
            needed = request.kind == "Script" or (request.kind in DATA_KINDS and request.awaits_reply)
            if needed and not request.dismissed and not request.routine and self.is_first_party(request):
                yield request

    def remember_long_polls(self) -> None:
        """Only a full wait teaches this, so that the memory runs out and is checked again."""
        since = time.monotonic() - self._config.settle.long_poll_ms / 1000
        for request in self.unanswered():
            if request.kind in DATA_KINDS and not request.status and request.started <= since + 0.01:
                self._lore.long_polls[request.poll_key] = True

    def hold(self) -> Hold:
        """Until when the render must wait if nothing happens, and for what."""
        now = time.monotonic()
        first = third = Hold(0, None, True)
        for request in self.open.values():
            until = self._holds_until(request)
            if not self._ready and request.kind in self._essential and self.is_first_party(request):
                first = Hold(until, request, False) if until > first.until else first
            elif (until := min(until, now + self.third_party_left_s)) > third.until:
                third = Hold(until, request, True)
        return first if first.until > now else third

    def _holds_until(self, request: Request) -> float:
        if request.dismissed or request.kind in _NEVER_HOLD:
            return 0
        if request.kind in STREAM_KINDS:
            return self._stream_holds_until(request)
        if not request.awaits_reply:
            return 0
        patience = self._config.settle.long_poll_ms / 1000
        if request.routine:
            return self._last_news + (patience if self.thin else min(patience, _ROUTINE_S))
        if self.thin and (request.kind == "Script" or (request.kind in DATA_KINDS and not request.status)):
            return math.inf
        if not self._patient and not request.status and request.poll_key in self._lore.long_polls:
            return request.started + _KNOWN_LONG_POLL_S
        return max(self._last_news, request.heard) + patience

    def _stream_holds_until(self, request: Request) -> float:
        """A stream never ends, so only its first messages are awaited, and later ones while they add text."""
        if not request.status:
            return request.started + _STREAM_S
        if request.awaits_reply:
            wait = _STREAM_S if self.thin and not request.messages else _FIRST_MESSAGE_S
        elif request.messages <= _FIRST_MESSAGES or request.heard - self._last_growth < _NEXT_MESSAGE_S:
            wait = _NEXT_MESSAGE_S
        else:
            return 0
        return min(request.heard + wait, request.started + _STREAM_S + _NEXT_MESSAGE_S)

    def _sent(self, event: Json) -> None:
        sent, kind = event["request"], event.get("type", "Other")
        if "redirectResponse" in event and (request := self.open.get(event["requestId"])):
            request.hops.append((event["redirectResponse"], sent, time.monotonic()))
            return self._note()
        if sent["url"].startswith("data:"):
            return None
        in_subframe = event.get("frameId", self._tab.frame_id) != self._tab.frame_id and bool(event.get("loaderId"))
        if kind == "Script" and not in_subframe and event["initiator"]["type"] == "parser":
            self._script_hosts.add(host_of(sent["url"]))
        kind = "Frame" if kind == "Document" and in_subframe else kind
        return self._start(event["requestId"], sent, kind, in_subframe)

    def _socket_created(self, event: Json) -> None:
        self._start(event["requestId"], {"url": event["url"], "method": "GET"}, "WebSocket", False)

    def _start(self, key: str, sent: Json, kind: str, in_subframe: bool) -> None:
        now = time.monotonic()
        request = self.open[key] = Request(key, sent["url"], sent["method"], kind, sent, in_subframe, now, now)
        if len(self.log) < MAX_REQUESTS:
            self.log.append(request)
        if kind in DATA_KINDS:
            # Pages of a list differ in their query and add text. A poll does neither, or does not stop.
            stale = now - self._last_growth > _ROUTINE_S and self._repeats[request.endpoint] >= _ROUTINE_REPEATS
            request.routine = stale or self._repeats[request.question] >= _ROUTINE_REPEATS
        self._note(request)

    def _answered(self, event: Json) -> None:
        if request := self.open.get(event["requestId"]):
            response = event["response"]
            request.status, request.media_type = response["status"], response.get("mimeType", "")
            request.response, request.heard = response, time.monotonic()
            request.answered = request.heard
            if request.status in (401, 407) or "accept-ch" in request.response_headers:
                self._tab.reusable = False  # Credentials and client hints outlive a wipe.
            if request.media_type == "text/event-stream":
                request.kind = "EventSource"
            elif request.kind in DATA_KINDS:
                self._lore.long_polls.pop(request.poll_key, None)
                self.answers += 1
                self._repeats.update((request.endpoint, request.question))
            self._judge(request)
            self._note(request)

    def _raw_headers(self, event: Json) -> None:
        if any(name.lower() == "set-cookie" for name in event["headers"]):
            self.cookie_setters.add(event["requestId"])

    def streamed(self, event: Json) -> None:
        if request := self.open.get(event["requestId"]):
            request.size += event["dataLength"]
            if request.kind == "EventSource":
                self._message(event)
            elif request.kind not in DATA_KINDS or time.monotonic() - self._last_growth < _STREAM_S:
                request.heard = time.monotonic()

    def _message(self, event: Json) -> None:
        if request := self.open.get(event["requestId"]):
            held = self._stream_holds_until(request) > time.monotonic()
            request.messages += 1
            request.awaits_reply = False
            request.heard = time.monotonic()
            if held:
                self._note()

    def _socket_spoke(self, event: Json) -> None:
        if (request := self.open.get(event["requestId"])) and request.messages <= _FIRST_MESSAGES:
            request.awaits_reply = True
            request.heard = time.monotonic()
            self._note()

    def _finished(self, event: Json) -> None:
        if request := self._end(event["requestId"], whole=True):
            self._judge(request)

    def failed(self, event: Json) -> None:
        if not (request := self._end(event["requestId"])):
            return
        text, cors = event["errorText"], event.get("corsErrorStatus")
        request.blocked = "ERR_BLOCKED_BY_CLIENT" in text or event.get("blockedReason") in ("csp", "inspector")
        request.aborted = bool(event.get("canceled"))
        refusal = self._tab.guard.failure(*host_and_port(request.url))
        request.error = (
            f"CORS error {cors['corsError']}" if cors else str(refusal or text or event.get("blockedReason"))
        )
        # A page drops a request at once when it no longer needs it, and after a wait when it has given up.
        if request.aborted and not request.status and time.monotonic() - request.started > 1:
            request.aborted, request.error = False, "the page gave up waiting"
            if request.fault:
                self._failures[request.endpoint] = request
        else:
            self._judge(request)

    def _judge(self, request: Request) -> None:
        if request.fault and len(self._failures) < MAX_REQUESTS:
            self._failures[request.question] = request
        elif self._failures and request.status and request.ended and not request.fault:
            self._failures.pop(request.question, None)
            self._failures.pop(request.endpoint, None)

    def _end(self, key: str, *, whole: bool = False) -> Request | None:
        if (arrival := self._arrivals.pop(key, None)) and not arrival.done():
            arrival.set_result(whole)
        if request := self.open.pop(key, None):
            request.ended = time.monotonic()
            self._note(request)
        return request

    def _note(self, request: Request | None = None) -> None:
        if request and request.kind in _NEVER_HOLD:
            return
        if request and not request.routine and self.is_first_party(request):
            self._last_news = time.monotonic()
        self.events += 1
        self._wake()
