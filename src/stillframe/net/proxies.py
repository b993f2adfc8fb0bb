"""Outbound HTTP proxies: which one applies, and how to speak to it."""

import asyncio
import re
import socket
from base64 import b64encode
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Self
from urllib.parse import unquote_to_bytes

import httptools
from ada_url import URL

from stillframe.errors import ConfigError, Unreachable
from stillframe.net.policy import HostPattern, as_address
from stillframe.urls import authority, host_and_port, redacted

_MAX_REPLY_BYTES = 65_536
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] (\d{3})")


def status_of(reply: bytes) -> int | None:
    """The status of the HTTP/1 reply that starts with these bytes."""
    line = _STATUS_LINE.match(reply)
    return int(line[1]) if line else None


class ProxyDeclined(Unreachable):
    """The proxy answered with an error status."""

    def __init__(self, status: int) -> None:
        advice = " (check the user name and password in the proxy URL)" if status == 407 else ""
        super().__init__(f"the proxy answered {status}{advice}")
        self.status = status


@dataclass(frozen=True, slots=True)
class Proxy:
    host: str
    port: int
    authorization: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `[http://][user:password@]host[:port]`. Raises `ConfigError`."""
        try:
            url = URL(text if "://" in text else f"http://{text}")
        except ValueError:
            url = None
        if url is None or url.protocol != "http:" or "@" in url.pathname + url.search + url.hash:
            raise ConfigError(
                f'"{redacted(text)}" is not a usable proxy: write http://host:port or http://user:password@host:port,'
                " with special characters percent-escaped (https:// and socks:// proxies are not supported)"
            )
        authorization = None
        if url.username or url.password:
            authorization = "Basic " + b64encode(unquote_to_bytes(f"{url.username}:{url.password}")).decode()
        return cls(*host_and_port(url.origin), authorization)

    @property
    def header_lines(self) -> bytes:
        """What every request to this proxy carries."""
        return f"Proxy-Authorization: {self.authorization}\r\n".encode() if self.authorization else b""

    async def tunnel(self, sock: socket.socket, host: str, port: int) -> None:
        """Turn a connection to this proxy into one to `host`. The client must be the first to speak on it."""
        loop = asyncio.get_running_loop()
        target = authority(host, port).encode()
        await loop.sock_sendall(
            sock, b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (target, target, self.header_lines)
        )
        reply = b""
        while b"\r\n\r\n" not in reply and len(reply) < _MAX_REPLY_BYTES:
            if not (more := await loop.sock_recv(sock, 4096)):
                raise Unreachable("the proxy closed the connection")
            reply += more
        status = status_of(reply)
        if status is None:
            raise Unreachable("the proxy's answer was not HTTP")
        if not 200 <= status < 300:
            raise ProxyDeclined(status)


@dataclass(frozen=True, slots=True)
class Proxies:
    """The values of `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`. Raises `ConfigError` for an unusable proxy URL.

    `bypass` lists, between commas or spaces: `*`, domains (which include their subdomains, with or without a
    leading `.` or `*.`), addresses, either with an optional `:port`, and CIDR ranges, which match literal addresses
    only. As with curl, loopback is not exempt unless it is listed.
    """

    http: str | None = field(default=None, repr=False)
    https: str | None = field(default=None, repr=False)
    bypass: str = ""
    _plain: Proxy | None = field(init=False, compare=False)
    _secure: Proxy | None = field(init=False, compare=False)
    _exempt: "_Exemptions" = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_plain", Proxy.parse(self.http) if self.http else None)
        object.__setattr__(self, "_secure", Proxy.parse(self.https) if self.https else None)
        object.__setattr__(self, "_exempt", _Exemptions(self.bypass))

    def choose(self, host: str, port: int, *, tls: bool) -> Proxy | None:
        """The proxy for a canonical host, or None to connect directly."""
        proxy = self._secure if tls else self._plain
        return None if proxy is None or self._exempt.include(host, port) else proxy


class _Exemptions:
    def __init__(self, text: str) -> None:
        entries = text.replace(",", " ").split()
        self._everything = "*" in entries
        self._networks: list[IPv4Network | IPv6Network] = []
        self._patterns: list[HostPattern] = []
        for entry in entries:
            try:
                if "/" in entry:
                    self._networks.append(ip_network(entry, strict=False))
                else:
                    pattern = HostPattern.parse(entry.removeprefix("*.").removeprefix("."))
                    self._patterns += pattern, pattern._replace(subdomains=True)
            except ValueError:
                continue  # Other programs read the same variable, each in a dialect of its own.

    def include(self, host: str, port: int) -> bool:
        if self._everything or any(pattern.matches(host, port) for pattern in self._patterns):
            return True
        address = as_address(host)
        return address is not None and any(address in network for network in self._networks)


class AbsoluteForm:
    """Rewrites a stream of HTTP/1.1 requests meant for one origin into requests to a proxy."""

    def __init__(self, proxy: Proxy, host: str, port: int) -> None:
        self._origin = f"http://{authority(host, None if port == 80 else port)}".encode()
        self._proxy_headers = proxy.header_lines
        self._parser = httptools.HttpRequestParser(self)
        self._target = b""
        self._headers: list[bytes] = []
        self._chunked = False
        self._output: list[bytes] = []

    def rewrite(self, data: bytes) -> bytes:
        """What to send on for the next piece of the stream. Raises ValueError if it is not plain HTTP."""
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise ValueError("not a plain HTTP request") from error
        output = b"".join(self._output)
        self._output.clear()
        return output

    def on_message_begin(self) -> None:
        self._target, self._headers, self._chunked = b"", [], False

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._chunked |= name.lower() == b"transfer-encoding"
        self._headers.append(b"%s: %s\r\n" % (name, value))

    def on_headers_complete(self) -> None:
        if not self._target.startswith(b"/"):
            raise ValueError("any other target could name a host that was never judged")
        line = b"%s %s%s HTTP/1.1\r\n" % (self._parser.get_method(), self._origin, self._target)
        self._output += line, *self._headers, self._proxy_headers, b"\r\n"

    def on_body(self, piece: bytes) -> None:
        self._output.append(b"%x\r\n%s\r\n" % (len(piece), piece) if self._chunked else piece)

    def on_message_complete(self) -> None:
        if self._chunked:
            self._output.append(b"0\r\n\r\n")
