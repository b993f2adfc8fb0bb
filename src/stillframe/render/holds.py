"""For how long a page's open requests hold its render."""

import math
import time
from typing import NamedTuple

from stillframe.config import Config
from stillframe.render.lore import Lore
from stillframe.render.requests import DATA_KINDS, STREAM_KINDS, Request
from stillframe.render.traffic import NEVER_HOLD, Traffic

_ESSENTIAL = DATA_KINDS | STREAM_KINDS | {"Script", "Stylesheet", "Document"}
_KNOWN_LONG_POLL_S = 0.5
_BEACON_S = 1.0
_FIRST_MESSAGE_S = 1.5
_NEXT_MESSAGE_S = 0.6
_FIRST_MESSAGES = 5
_STREAM_S = 5.0


class Hold(NamedTuple):
    until: float
    request: Request | None
    by_third_party: bool


class Holds:
    def __init__(self, traffic: Traffic, config: Config, lore: Lore, *, images: bool, patient: bool) -> None:
        """A `patient` render waits in full even for requests that are known as long polls."""
        self.third_party_left_s = config.settle.third_party_ms / 1000
        self._patience_s = config.settle.long_poll_ms / 1000
        self.traffic = traffic
        self._lore = lore
        self._patient = patient
        self._essential = _ESSENTIAL | ({"Image", "Font"} if images else set())

    def longest(self) -> Hold:
        """Until when the render must wait if nothing happens, and for what."""
        now, traffic = time.monotonic(), self.traffic
        first = third = Hold(0, None, True)
        for request in traffic.open.values():
            until = self._until(request)
            if not traffic.ready and request.kind in self._essential and traffic.is_first_party(request):
                first = Hold(until, request, False) if until > first.until else first
            elif (until := min(until, now + self.third_party_left_s)) > third.until:
                third = Hold(until, request, True)
        return first if first.until > now else third

    def remember_long_polls(self) -> None:
        """Only a full wait teaches this, so that the memory runs out and is checked again."""
        since = time.monotonic() - self._patience_s
        for request in self.traffic.unanswered():
            if request.kind in DATA_KINDS and not request.status and request.started <= since + 0.01:
                self._lore.long_polls[request.poll_key] = True

    def _until(self, request: Request) -> float:
        traffic = self.traffic
        if request.dismissed or request.kind in NEVER_HOLD:
            return 0
        if request.kind in STREAM_KINDS:
            return self._stream_until(request)
        if request.unheeded:
            # Some clients send their queries as beacons, so those get a moment.
            return 0 if request.status else request.started + (_STREAM_S if traffic.thin else _BEACON_S)
        if request.kind == "Document":
            return math.inf
        is_code = request.kind in ("Script", "Stylesheet")
        if traffic.thin and (is_code or (request.kind in DATA_KINDS and (not request.status or request.is_finite))):
            return math.inf
        if not self._patient and not request.status and request.poll_key in self._lore.long_polls:
            return request.started + _KNOWN_LONG_POLL_S
        return max(traffic.last_news, request.heard) + self._patience_s

    def _stream_until(self, request: Request) -> float:
        """A stream never ends, so only its first messages are awaited, and later ones while they add text."""
        grew_at = self.traffic.last_growth
        if not request.status or (self.traffic.thin and not (request.messages and self.traffic.streams_brought_text)):
            return request.started + _STREAM_S
        if request.awaits_reply and request.messages <= _FIRST_MESSAGES:
            wait = _FIRST_MESSAGE_S
        elif request.messages <= _FIRST_MESSAGES or request.heard - grew_at < _NEXT_MESSAGE_S:
            wait = _NEXT_MESSAGE_S
        else:
            return 0
        return min(request.heard + wait, request.started + _STREAM_S + _NEXT_MESSAGE_S)
