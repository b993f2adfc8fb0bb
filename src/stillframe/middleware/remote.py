"""HTTP to the snapshot service.

Requests run in threads of their own. The caller's deadline then also covers DNS and a reply that trickles in, and
one pool serves synchronous sites and any number of event loops. `http.client` leaves a URL's escapes alone.
"""

import asyncio
import contextlib
import ssl
import time
import weakref
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection

from stillframe.errors import ConfigError, InvalidUrl, Unreachable
from stillframe.middleware.broker import Ask, Reply
from stillframe.urls import host_and_port, origin_of, page_url

MAX_SNAPSHOT_BYTES = 64 * 1024 * 1024

_MAX_IDLE = 16


class Remote:
    """Raises `ConfigError` for an unusable URL, token or CA file."""

    def __init__(self, url: str, token: str | None, ca_file: str | None, threads: int) -> None:
        try:
            url = page_url(url)
        except InvalidUrl as error:
            raise ConfigError(f"`service` takes a URL such as http://127.0.0.1:8000: {error}") from None
        if "?" in url or "#" in url:
            raise ConfigError("`service` takes a URL without a query, such as http://127.0.0.1:8000")
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise ConfigError("`token` must be one line of ASCII text")
        try:
            self._tls = ssl.create_default_context(cafile=ca_file) if url.startswith("https:") else None
        except OSError as error:
            raise ConfigError(f"cannot use the CA file {ca_file}: {error.strerror}") from None
        self._origin = origin_of(url)
        self._prefix = url.removeprefix(self._origin).rstrip("/")
        self._headers = {"x-prerender-token": token} if token else {}
        self._idle: deque[HTTPConnection] = deque()
        self._threads = ThreadPoolExecutor(threads, "stillframe")  # Starts none yet, so a server may still fork.
        weakref.finalize(self, _close_all, self._idle)

    def fetch(self, ask: Ask) -> Reply:
        """Raises `Unreachable` or `TimeoutError`."""
        future = self._start(ask)
        try:
            return future.result(ask.timeout_s)
        finally:
            future.cancel()

    async def fetch_async(self, ask: Ask) -> Reply:
        return await asyncio.wrap_future(self._start(ask))

    def _start(self, ask: Ask) -> Future[Reply]:
        return self._threads.submit(self._get, ask, time.monotonic() + ask.timeout_s)

    def _get(self, ask: Ask, deadline: float) -> Reply:
        # The service may have closed an idle connection; a new one then gets its turn.
        with contextlib.suppress(IndexError, ConnectionError, ssl.SSLError, HTTPException):
            return self._exchange(self._idle.pop(), ask, deadline)
        host, port = host_and_port(self._origin)
        connection = HTTPSConnection(host, port, context=self._tls) if self._tls else HTTPConnection(host, port)
        try:
            return self._exchange(connection, ask, deadline)
        except TimeoutError:
            raise
        except (OSError, HTTPException) as error:
            cause = getattr(error, "strerror", None) or "its answer was missing, cut short or not HTTP"
            raise Unreachable(f"could not reach {self._origin}: {cause}") from None

    def _exchange(self, connection: HTTPConnection, ask: Ask, deadline: float) -> Reply:
        try:
            connection.timeout = _left(deadline)
            if connection.sock:
                connection.sock.settimeout(connection.timeout)
            connection.request("GET", f"{self._prefix}/{ask.url}", headers=ask.headers | self._headers)
            with connection.getresponse() as response:
                headers = [(name.lower(), value) for name, value in response.getheaders()]
                reply = Reply(response.status, headers, _read(response, deadline))
        except BaseException:
            connection.close()
            raise
        if len(self._idle) < _MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.close()
        return reply


def _read(response: HTTPResponse, deadline: float) -> bytes:
    body = bytearray()
    while piece := response.read1(256 * 1024):
        body += piece
        _left(deadline)
        if len(body) > MAX_SNAPSHOT_BYTES:
            raise Unreachable(f"a snapshot is larger than the limit of {MAX_SNAPSHOT_BYTES:,} bytes")
    if response.length:
        raise HTTPException  # `read1` takes a closed connection for the end of the body.
    return bytes(body)


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


def _close_all(connections: deque[HTTPConnection]) -> None:
    while connections:
        connections.pop().close()
