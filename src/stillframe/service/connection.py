"""uvicorn's HTTP/1.1 connection, with a short cut for cached pages and limits on a request's head.

An ASGI call costs a task, a scope and two messages, which is several times the cost of a hit itself.
"""

import asyncio
import re
from collections.abc import Callable
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from stillframe.service.replies import Headers, Reply
from stillframe.service.requests import TARGET

MAX_HEAD_BYTES = 64 * 1024
IDLE_S = 75
"""Longer than the usual 60 s of a load balancer, which must be the one to close."""

ShortCut = Callable[[bytes, Headers, str], Reply | None]

_RAW_BYTE = re.compile(rb"[\x80-\xff]")
_pair = b": ".join


class Connection(HttpToolsProtocol):
    def __init__(self, *arguments: Any, short_cut: ShortCut | None = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._short_cut = short_cut
        self._in_head = True
        self._head_bytes = 0
        self._past_the_target = False
        self._active = False
        self._plain_head = b""
        self._watchdog: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watchdog = self.loop.call_later(IDLE_S, self._close_if_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        data = bytes(data)
        if self._in_head:
            self._head_bytes += len(data)
            if not data.isascii() and not self._past_the_target:
                # Some crawlers send a path as raw UTF-8, and nginx passes that on. The parser takes only ASCII.
                line, end, rest = data.partition(b"\n")
                data = _RAW_BYTE.sub(lambda byte: b"%%%02X" % byte[0][0], line) + end + rest
        self._feed(data)
        self._past_the_target = self._head_bytes > 0 and (self._past_the_target or b"\n" in data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"A request's head may have at most {MAX_HEAD_BYTES >> 10} kB.")

    def on_headers_complete(self) -> None:
        self._in_head, self._head_bytes, self._active = False, 0, True
        version = self.parser.get_http_version()
        if self._short_cut and self._may_cut_short() and (reply := self._short_cut(self.url, self.headers, version)):
            if last := not (self.parser.should_keep_alive() and version == "1.1"):
                reply.headers.append((b"connection", b"close"))
            lines = b"\r\n".join(map(_pair, self.server_state.default_headers + reply.headers))
            self.transport.write(b"".join((STATUS_LINE[reply.status], lines, b"\r\n\r\n", reply.body)))
            if last:
                self.transport.close()
        elif self._declines_an_upgrade():
            lines = b"\r\n".join(_pair(header) for header in self.headers if header[0] != b"upgrade")
            self._plain_head = b"%s %s HTTP/%s\r\n%s\r\n\r\n" % (
                self.parser.get_method(),
                self.url,
                version.encode(),
                lines,
            )
        else:
            cast(dict[str, Any], self.scope)[TARGET] = self.url
            super().on_headers_complete()
            self.headers = self.headers.copy()  # Trailers are added to this list, and must not pass for headers.

    def on_body(self, body: bytes) -> None:
        if self.cycle is not None:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_head = True
        if self.cycle is not None and not self._plain_head:
            super().on_message_complete()

    def _feed(self, data: bytes) -> None:
        """The parser skips the body of a request that offers an upgrade, so one that is declined is read again."""
        self._unset_keepalive_if_required()
        while True:
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
            except httptools.HttpParserUpgrade as upgrade:
                if self._plain_head:
                    data, self._plain_head = self._plain_head + data[upgrade.args[0] :], b""
                    self.parser = httptools.HttpRequestParser(self)
                    self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
                    continue
                if self._should_upgrade():
                    self.handle_websocket_upgrade()
            return

    def _declines_an_upgrade(self) -> bool:
        """Java's HTTP client and `curl --http2` offer `h2c` with ordinary requests."""
        parser = self.parser
        return parser.should_upgrade() and parser.get_method() != b"CONNECT" and not self._should_upgrade()

    def _may_cut_short(self) -> bool:
        """No earlier reply is outstanding, the client is reading, and the connection stays HTTP."""
        parser = self.parser
        return (
            (self.cycle is None or self.cycle.response_complete)
            and parser.get_method() == b"GET"
            and not (self.flow.write_paused or parser.should_upgrade() or self.transport.is_closing())
        )

    def _close_if_idle(self) -> None:
        """One slow timer stands in for one per request. It also ends a head that is sent a byte at a time."""
        if self not in self.connections:
            return  # It has become a WebSocket.
        answering = self.cycle is not None and not self.cycle.response_complete
        if self._active or answering:
            self._active = answering
            self._watchdog = self.loop.call_later(IDLE_S, self._close_if_idle)
        else:
            self.transport.abort()
