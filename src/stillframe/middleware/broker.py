"""Asks for a snapshot in a way that cannot take the site down: briefly, not too many at once, and not in vain."""

import asyncio
import logging
import re
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from stillframe.errors import StillframeError
from stillframe.middleware.rules import Visit
from stillframe.urls import absolute, host_of, origin_of, redacted

log = logging.getLogger("stillframe.middleware")

TIMEOUT_S = 5.0
PAUSE_S = 30.0
FAILURES_BEFORE_PAUSE = 3
CACHE_TIMEOUT_S = 1.5
"""For a request that does not wait for a render."""

HOP_BY_HOP = frozenset({
    "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer",
    "transfer-encoding", "upgrade",
})  # fmt: skip

_FORWARDED = ("user-agent", "accept", "accept-encoding", "accept-language", "if-none-match")
_NOT_RELAYED = HOP_BY_HOP | {"content-length", "date", "server"}
_SERVICE_FAULTS = frozenset({"browser", "browser-lost", "launch"})
_UNPRINTABLE = re.compile(r"[^\x20-\x7e]")
_WARNING_INTERVAL_S = 60.0


class Reply(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    """With lower-case names."""
    body: bytes

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers if key == name), "")


@dataclass(slots=True)
class Ask:
    """One request to the service."""

    url: str
    headers: dict[str, str]
    timeout_s: float
    reply: Reply | None = None


Seat = Callable[[], AbstractContextManager[bool]]
"""Says whether this request may wait for a render, and holds its place meanwhile."""


class Broker:
    """Safe to share between threads. A result of None means that the site must answer."""

    def __init__(self, timeout_s: float = TIMEOUT_S, pause_s: float = PAUSE_S) -> None:
        self._timeout_s = timeout_s
        self._pause_s = pause_s
        self._lock = threading.Lock()
        self._failures = 0
        self._paused_until = 0.0
        self._warned: dict[str, float] = {}

    def snapshot(self, url: str, visit: Visit, seat: Seat, fetch: Callable[[Ask], Reply]) -> Reply | None:
        """`fetch` must keep to the ask's timeout."""
        if self._paused():
            return None
        with self._asking(url, visit, seat) as ask:
            ask.reply = fetch(ask)
        return self._judged(ask, visit)

    async def snapshot_async(
        self, url: str, visit: Visit, seat: Seat, fetch: Callable[[Ask], Awaitable[Reply]]
    ) -> Reply | None:
        if self._paused():
            return None
        with self._asking(url, visit, seat) as ask:
            async with asyncio.timeout(ask.timeout_s):
                ask.reply = await fetch(ask)
        return self._judged(ask, visit)

    def warn(self, topic: str, message: str) -> None:
        """Log once a minute for each topic, since a crawler repeats whatever went wrong."""
        now = time.monotonic()
        if now >= self._warned.get(topic, 0):
            self._warned[topic] = now + _WARNING_INTERVAL_S
            log.warning("%s", message)

    @contextmanager
    def _asking(self, url: str, visit: Visit, seat: Seat) -> Iterator[Ask]:
        headers = {name: _UNPRINTABLE.sub("?", visit.headers[name]) for name in _FORWARDED if name in visit.headers}
        with seat() as seated:
            # The service gives up first, so that a slow page can be told from a hung service.
            headers["prefer"] = f"wait={round(self._timeout_s * 0.9, 3) if seated else 0:g}"
            ask = Ask(url, headers, self._timeout_s if seated else min(self._timeout_s, CACHE_TIMEOUT_S))
            try:
                yield ask
            except TimeoutError:
                self._failed(f"no answer within {ask.timeout_s:g} s")
            except StillframeError as error:
                self._failed(str(error))
            except Exception as error:
                self._failed(f"unexpected {type(error).__name__}")
                log.debug("the request for a snapshot failed", exc_info=True)

    def _judged(self, ask: Ask, visit: Visit) -> Reply | None:
        if (reply := ask.reply) is None:
            return None
        error = reply.header("x-stillframe-error")
        if not reply.header("x-stillframe"):
            self._failed(f"something other than Stillframe answered, with status {reply.status}")
        elif error and reply.status == 401:
            self._failed("it wants a token and was not given the right one")
        elif error in _SERVICE_FAULTS:
            self._failed(f"its browser is not working ({error})")
        else:
            self._succeeded()
            if error:
                if error != "pending":
                    self._no_snapshot(ask, reply, "name its host with --allow" if reply.status == 403 else error)
            elif _redirects_to_itself(reply, ask.url, visit):
                self._no_snapshot(ask, reply, "it redirects to itself; give the site's proper origin in `sites`")
            elif _is_page(reply):
                return relayable(reply)
        return None

    def _no_snapshot(self, ask: Ask, reply: Reply, cause: str) -> None:
        page = redacted(ask.url.partition("?")[0])
        self.warn(f"status {reply.status}", f"no snapshot of {page}, so the site answered: {cause}")

    def _paused(self) -> bool:
        with self._lock:
            if self._failures < FAILURES_BEFORE_PAUSE:
                return False
            now = time.monotonic()
            if now < self._paused_until:
                return True
            self._paused_until = now + self._timeout_s  # This request alone finds out whether it is back.
            return False

    def _failed(self, cause: str) -> None:
        with self._lock:
            self._failures += 1
            self._paused_until = time.monotonic() + self._pause_s
            pausing = self._failures >= FAILURES_BEFORE_PAUSE
        if pausing:
            self.warn("pause", f"the snapshot service is skipped for {self._pause_s:g} s at a time: {cause}")
        else:
            self.warn("failure", f"the snapshot service failed, so the site answered: {cause}")

    def _succeeded(self) -> None:
        with self._lock:
            failures, self._failures = self._failures, 0
        if failures >= FAILURES_BEFORE_PAUSE:
            log.info("the snapshot service is back")


def relayable(reply: Reply) -> Reply:
    """`reply` with headers that describe its body, and none that describe the way it came."""
    headers = [(name, value) for name, value in reply.headers if name not in _NOT_RELAYED]
    if reply.status in (204, 304):
        return Reply(reply.status, headers, b"")
    return Reply(reply.status, [*headers, ("content-length", str(len(reply.body)))], reply.body)


def decoded(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    return [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in headers]


def encoded(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]


def _is_page(reply: Reply) -> bool:
    return 300 <= reply.status < 400 or reply.header("content-type").startswith(("text/html", "text/markdown"))


def _redirects_to_itself(reply: Reply, url: str, visit: Visit) -> bool:
    """A site may send renders on to its proper scheme or host. A bot that is there already would go in circles."""
    if not (300 <= reply.status < 400 and (location := reply.header("location"))):
        return False
    location, url = absolute(location, url) or location, absolute(url, url) or url
    asked = (visit.headers.get(name, "").partition(",")[0] for name in ("host", "x-forwarded-host"))
    same_host = host_of(location) in (host_of(url), *(host_of(f"http://{host}/") for host in asked))
    return same_host and location.removeprefix(origin_of(location)) == url.removeprefix(origin_of(url))
