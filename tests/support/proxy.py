"""An outbound HTTP proxy for tests. It connects to loopback only."""

import asyncio
import contextlib
from base64 import b64encode
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

import h11

LOOPBACK = ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True)
class Asked:
    method: str
    target: str
    headers: dict[str, str]


class OutboundProxy:
    """Speaks CONNECT and absolute form: `async with OutboundProxy() as proxy`, then use `proxy.url`.

    `hosts` is its private DNS: it maps a host, or `host:port`, to the loopback port that answers for it. Loopback
    targets need no entry; any other gets 502. `credentials` is a (user, password) pair to demand. `connect_ports`
    limits CONNECT as Squid does, with 403. `asked` records every request, refused ones included.
    """

    def __init__(self, hosts=None, *, credentials=None, connect_ports=None):
        self.hosts = dict(hosts or {})
        self.credentials = credentials
        self.connect_ports = connect_ports
        self.asked = []
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        login = ":".join(quote(part, safe="") for part in self.credentials) + "@" if self.credentials else ""
        self.url = f"http://{login}127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    @property
    def lines(self):
        """What was asked, as `CONNECT shop.test:443` or `GET http://shop.test/`."""
        return [f"{asked.method} {asked.target}" for asked in self.asked]

    def _accept(self, reader, writer):
        self._tasks.add(asyncio.create_task(self._serve(reader, writer)))

    async def _serve(self, reader, writer):
        client = _Peer(h11.SERVER, reader, writer)
        with contextlib.closing(writer), contextlib.suppress(OSError, h11.ProtocolError):
            while isinstance(request := await client.next_event(), h11.Request):
                if status := await self._answer(client, request):
                    writer.write(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status)
                    return
                client.http.start_next_cycle()

    async def _answer(self, client, request):
        """Serve one request, or return the status to refuse it with."""
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        asked = Asked(request.method.decode(), request.target.decode(), headers)
        self.asked.append(asked)
        tunnel = asked.method == "CONNECT"
        url = urlsplit(f"//{asked.target}" if tunnel else asked.target)
        if not url.hostname:
            return 400
        if self.credentials:
            expected = "Basic " + b64encode(":".join(self.credentials).encode()).decode()
            if headers.get("proxy-authorization") != expected:
                return 407
        port = url.port or 80
        if tunnel and self.connect_ports is not None and port not in self.connect_ports:
            return 403
        mapped = self.hosts.get(f"{url.hostname}:{port}") or self.hosts.get(url.hostname)
        if not mapped and url.hostname not in LOOPBACK:
            return 502
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1" if mapped else url.hostname, mapped or port)
        except OSError:
            return 503
        with contextlib.closing(writer):
            if tunnel:
                client.writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                await asyncio.gather(_pipe(client.reader, writer), _pipe(reader, client.writer))
            else:
                await _forward(client, _Peer(h11.CLIENT, reader, writer), request, url)
        return None


class _Peer:
    def __init__(self, role, reader, writer):
        self.http, self.reader, self.writer = h11.Connection(role), reader, writer

    async def next_event(self):
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(65536))
        return event

    async def pass_message_to(self, other):
        event = None
        while not isinstance(event, h11.EndOfMessage):
            event = await self.next_event()
            other.writer.write(other.http.send(event) or b"")
            await other.writer.drain()


async def _forward(client, origin, request, url):
    # Like real proxies, it takes Host from the target and keeps its own credentials to itself.
    headers = [(name, value) for name, value in request.headers if name not in (b"host", b"proxy-authorization")]
    path = request.target.removeprefix(f"http://{url.netloc}".encode())
    onward = h11.Request(method=request.method, target=path, headers=[("Host", url.netloc), *headers])
    origin.writer.write(origin.http.send(onward))
    await client.pass_message_to(origin)
    await origin.pass_message_to(client)


async def _pipe(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
