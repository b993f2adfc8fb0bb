"""A loopback SOCKS5 proxy that puts every connection of a browser context through the dialler.

It sits below the page, so it also sees workers and WebSockets, and Chromium never resolves a name itself.
"""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Callable
from typing import cast

from stillframe.errors import Refused, StillframeError
from stillframe.net.dial import Dialler, Link, Traffic, unreachable
from stillframe.net.proxies import AbsoluteForm, ProxyDeclined, status_of
from stillframe.urls import canonical_host

_HANDSHAKE_TIMEOUT_S = 30.0
_MAX_FAILURES = 256
_MAX_HELD_BYTES = 262_144
_BACKLOG = 512

_VERSION, _NO_AUTHENTICATION, _CONNECT = 5, 0, 1
_IPV4, _NAME, _IPV6 = 1, 3, 4
_SUCCEEDED, _NOT_ALLOWED, _HOST_UNREACHABLE, _NOT_SUPPORTED = 0, 2, 4, 7
_TLS_HANDSHAKE = 0x16
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Guard:
    """Chromium cannot log in to a SOCKS proxy, so any local program may use this one, within the same policy."""

    def __init__(self, dialler: Dialler) -> None:
        self.dialler = dialler
        self.proxy_server = ""
        """The `proxyServer` for `Target.createBrowserContext`, once started."""
        self._server: asyncio.Server | None = None
        self._closed = False
        self._ends: set[_End] = set()
        self._failures: dict[tuple[str, int], StillframeError] = {}
        self._cut: set[tuple[str, int]] = set()

    async def start(self) -> None:
        # Both event loops turn Nagle's algorithm off on what a socket with an explicit TCP protocol accepts.
        listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        listener.bind(("127.0.0.1", 0))
        self.proxy_server = f"socks5://127.0.0.1:{listener.getsockname()[1]}"
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _BrowserEnd(self), sock=listener, backlog=_BACKLOG)
        if self._closed:
            self._server.close()

    def failure(self, host: str, port: int) -> StillframeError | None:
        """Why the latest connection to this target failed, if it did.

        Chromium reports only that SOCKS failed or, behind an outbound proxy, that the connection closed.
        """
        return self._failures.get((canonical_host(host) or host, port))

    def cut(self, host: str, port: int) -> None:
        """Drop the connections to a target and refuse new ones. Nothing else ends a request that has been sent."""
        self._cut.add((canonical_host(host) or host, port))
        for end in list(self._ends):
            if isinstance(end, _BrowserEnd) and end.target in self._cut:
                end.abort()

    def restore(self) -> None:
        """Undo every `cut`."""
        self._cut.clear()

    def close(self) -> None:
        """Stop listening and drop every connection."""
        self._closed = True
        if self._server:
            self._server.close()
        for end in list(self._ends):
            end.abort()

    def _record(self, host: str, port: int, failure: StillframeError | None) -> None:
        target = canonical_host(host) or host, port
        self._failures.pop(target, None)
        if failure:
            self._failures[target] = failure.with_traceback(None)
            if len(self._failures) > _MAX_FAILURES:
                del self._failures[next(iter(self._failures))]


class _End(asyncio.Protocol):
    """One of the two sockets of a relay. A browser never half-closes, so the end of either ends both."""

    transport: asyncio.Transport

    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.peer: _End | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.guard._ends.add(self)
        if self.guard._closed:
            self.abort()

    def send(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def abort(self) -> None:
        self.transport.abort()

    def pause_writing(self) -> None:
        if self.peer and not self.peer.transport.is_closing():
            self.peer.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.peer and not self.peer.transport.is_closing():
            self.peer.transport.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self.guard._ends.discard(self)
        peer, self.peer = self.peer, None
        if peer is None or peer.transport.is_closing():
            return
        if exc:
            # A clean close would pass a reply that was cut short for a whole one.
            with contextlib.suppress(OSError):
                peer.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        peer.transport.close()


class _OriginEnd(_End):
    def __init__(self, browser: "_BrowserEnd", link: Link) -> None:
        super().__init__(browser.guard)
        self._browser = browser
        self._link = link
        self._awaiting_proxy = link.forwarder is not None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._browser.relay_to(self, self._link)

    def data_received(self, data: bytes) -> None:
        if self._awaiting_proxy:
            self._awaiting_proxy = False
            if status_of(data) == 407:
                self._browser.fail(unreachable(*self._browser.target, str(ProxyDeclined(407))))
                return
        self._browser.send(data)


class _BrowserEnd(_End):
    """Reads the SOCKS handshake, has the target dialled, then relays."""

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self.target = "", 0
        self._held = b""
        self._step: Callable[[], None] | None = self._read_greeting
        self._replied = False
        self._rewriter: AbsoluteForm | None = None
        self._task: asyncio.Task[None] | None = None
        self._dialling = False
        self._deadline = asyncio.get_running_loop().call_later(_HANDSHAKE_TIMEOUT_S, self.abort)

    def data_received(self, data: bytes) -> None:
        if self.peer is None:
            self._held += data
            if self._step:
                self._step()
            elif len(self._held) > _MAX_HELD_BYTES:
                self.transport.pause_reading()
        elif self._rewriter is None:
            self.peer.send(data)
        else:
            try:
                self.peer.send(self._rewriter.rewrite(data))
            except ValueError:
                self.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        self._step = None
        if self._task and self._dialling:
            self._task.cancel()
        super().connection_lost(exc)

    def relay_to(self, origin: _OriginEnd, link: Link) -> None:
        if self.transport.is_closing():
            origin.abort()
            return
        self.peer, origin.peer = origin, self
        self.guard._record(*self.target, None)
        self._reply(_SUCCEEDED)
        if link.forwarder:
            self._rewriter = AbsoluteForm(link.forwarder, *self.target)
        held, self._held = self._held, b""
        if len(held) > _MAX_HELD_BYTES:
            self.transport.resume_reading()
        if held:
            self.data_received(held)

    def fail(self, error: StillframeError) -> None:
        self.guard._record(*self.target, error)
        self._reply(_NOT_ALLOWED if isinstance(error, Refused) else _HOST_UNREACHABLE)
        self.transport.close()

    def _reply(self, code: int) -> None:
        if not self._replied:
            self._replied = True
            self.send(bytes((_VERSION, code, 0, _IPV4, 0, 0, 0, 0, 0, 0)))

    def _read_greeting(self) -> None:
        held = self._held
        if held[0] != _VERSION:
            self.abort()
        elif len(held) >= 2 and len(held) >= (end := 2 + held[1]):
            if _NO_AUTHENTICATION not in held[2:end]:
                self.send(bytes((_VERSION, 0xFF)))
                self.transport.close()
                return
            self.send(bytes((_VERSION, _NO_AUTHENTICATION)))
            self._held, self._step = held[end:], self._read_request
            self._read_request()

    def _read_request(self) -> None:
        held = self._held
        if len(held) < 5:
            return
        kind = held[3]
        if held[0] != _VERSION or held[1] != _CONNECT or kind not in (_IPV4, _NAME, _IPV6):
            self._reply(_NOT_SUPPORTED)
            self.transport.close()
            return
        end = 5 + held[4] if kind == _NAME else 8 if kind == _IPV4 else 20
        if len(held) < end + 2:
            return
        if kind == _NAME:
            host = held[5:end].decode(errors="replace")
        else:
            host = socket.inet_ntop(socket.AF_INET if kind == _IPV4 else socket.AF_INET6, held[4:end])
        self.target = canonical_host(host) or host, int.from_bytes(held[end : end + 2])
        self._held = held[end + 2 :]
        self._deadline.cancel()
        if self.target in self.guard._cut:
            self.fail(unreachable(*self.target, "it kept the page waiting"))
        elif self.guard.dialler.may_use_proxy(*self.target):
            # SOCKS does not tell the scheme, and the browser says nothing more until it hears of success.
            self._reply(_SUCCEEDED)
            self._step = self._read_first_bytes
            self._read_first_bytes()
        else:
            self._begin(Traffic.STREAM)

    def _read_first_bytes(self) -> None:
        if traffic := _traffic_in(self._held):
            self._begin(traffic)

    def _begin(self, traffic: Traffic) -> None:
        self._step = None
        self._dialling = True
        self._task = asyncio.create_task(self._dial(traffic))

    async def _dial(self, traffic: Traffic) -> None:
        try:
            link = await self.guard.dialler.connect(*self.target, traffic)
            # Not to be cancelled from here on: uvloop would close the descriptor behind the socket's back.
            self._dialling = False
            await asyncio.get_running_loop().create_connection(lambda: _OriginEnd(self, link), sock=link.sock)
        except StillframeError as error:
            self.fail(error)
        except OSError as error:
            self.fail(unreachable(*self.target, str(error)))


def _traffic_in(start: bytes) -> Traffic | None:
    """What a connection that starts with these bytes carries, or None if it is too early to tell."""
    if not start:
        return None
    if start[0] == _TLS_HANDSHAKE:
        return Traffic.TLS
    head, complete, _ = start.partition(b"\r\n\r\n")
    if complete:
        return Traffic.STREAM if b"\r\nupgrade:" in head.lower() else Traffic.HTTP
    return None if start[:1].isalpha() and len(start) <= _MAX_HELD_BYTES else Traffic.STREAM
