import asyncio
import contextlib
import functools
import random
import socket
import struct

import pytest
import uvloop

from stillframe.browser.guard import Guard
from stillframe.errors import Refused, Unreachable
from stillframe.net.dial import Dialler, Proxies
from stillframe.net.policy import Policy
from stillframe.urls import host_and_port
from tests.support.proxy import OutboundProxy
from tests.support.sockets import TcpServer, closed_port

GREETING = b"\5\1\0"
SUCCEEDED, NOT_ALLOWED, UNREACHABLE = 0, 2, 4


def on_both_loops(test):
    """Runs an async test on the stock loop and on uvloop, and fails it if the loop logs an exception."""

    async def watched(arguments):
        errors = []
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
        await asyncio.wait_for(test(**arguments), 30)
        assert errors == []

    @functools.wraps(test)
    def run(**arguments):
        for factory in (asyncio.SelectorEventLoop, uvloop.new_event_loop):
            with asyncio.Runner(loop_factory=factory) as runner:
                runner.run(watched(arguments))

    return run


@contextlib.asynccontextmanager
async def guarding(*entries, **options):
    with contextlib.closing(Guard(Dialler(Policy.parse(["*", *entries]), **options))) as guard:
        await guard.start()
        yield guard


@contextlib.asynccontextmanager
async def connected(guard):
    reader, writer = await asyncio.open_connection(*host_and_port(guard.proxy_server))
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


def request_for(host, port):
    return b"\5\1\0\3" + bytes([len(host)]) + host.encode() + port.to_bytes(2)


@contextlib.asynccontextmanager
async def through(guard, host, port, expect=SUCCEEDED):
    async with connected(guard) as (reader, writer):
        writer.write(GREETING)
        assert await reader.readexactly(2) == b"\5\0"
        writer.write(request_for(host, port))
        assert (await reader.readexactly(10))[1] == expect
        yield reader, writer


async def repeat_request_lines(reader, writer):
    while True:
        line = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0] + b"\0"
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(line), line))


@on_both_loops
async def test_bytes_pass_unchanged_and_a_hang_up_passes_too():
    payload = random.Random(1).randbytes(3_000_000)
    async with TcpServer() as origin, guarding("localhost") as guard:
        async with through(guard, "localhost", origin.port) as (reader, writer):
            writer.write(payload)
            assert await reader.readexactly(len(payload)) == payload
        await origin.hung_up.wait()


@on_both_loops
async def test_another_port_is_refused_without_being_touched():
    async with (
        TcpServer() as origin,
        TcpServer() as forbidden,
        guarding(f"127.0.0.1:{origin.port}") as guard,
        through(guard, "127.0.0.1", forbidden.port, NOT_ALLOWED) as (reader, _),
        through(guard, "127.0.0.1", origin.port),
    ):
        assert await reader.read() == b""
        assert isinstance(guard.failure("127.0.0.1", forbidden.port), Refused)
        assert guard.failure("127.0.0.1", origin.port) is None
        assert forbidden.connections == 0


@on_both_loops
async def test_a_failure_is_remembered_until_a_success():
    async with guarding("127.0.0.1") as guard:
        with closed_port() as port:
            async with through(guard, "127.0.0.1", port, UNREACHABLE):
                assert "connection refused" in str(guard.failure("127.0.0.1", port))
        with socket.create_server(("127.0.0.1", port)):
            async with through(guard, "127.0.0.1", port):
                assert guard.failure("127.0.0.1", port) is None


async def test_old_failures_are_forgotten():
    with closed_port() as port:
        async with guarding() as guard:
            for number in range(300):
                async with through(guard, f"h{number}.localhost", port, NOT_ALLOWED):
                    pass
            assert guard.failure("h0.localhost", port) is None
            assert guard.failure("H299.localhost", port)


@pytest.mark.parametrize("piece", [1, 100])
@on_both_loops
async def test_the_handshake_may_be_cut_anywhere(piece):
    async with TcpServer() as origin, guarding("127.0.0.1") as guard, connected(guard) as (reader, writer):
        stream = GREETING + b"\5\1\0\1\x7f\0\0\1" + origin.port.to_bytes(2) + b"tea"
        for start in range(0, len(stream), piece):
            writer.write(stream[start : start + piece])
            await asyncio.sleep(0.002)
        assert (await reader.readexactly(15))[12:] == b"tea"


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", b""),
        (b"\5\1\2", b"\5\xff"),
        (GREETING + b"\5\3\0\1" + bytes(6), b"\5\0\5\7"),
        (GREETING + request_for("", 80), b"\5\0\5\4"),
    ],
    ids=["not SOCKS", "password only", "UDP", "no host"],
)
@on_both_loops
async def test_anything_but_a_connect_is_turned_away(sent, answer):
    async with guarding() as guard, connected(guard) as (reader, writer):
        writer.write(sent)
        assert (await reader.read())[:4] == answer


@on_both_loops
async def test_a_slow_reader_holds_the_origin_back_and_loses_nothing():
    megabytes = 96
    sent = 0

    async def flood(_, writer):
        nonlocal sent
        while sent < megabytes:
            writer.write(bytes(2**20))
            await writer.drain()
            sent += 1

    async with (
        TcpServer(flood) as origin,
        guarding("127.0.0.1") as guard,
        through(guard, "127.0.0.1", origin.port) as (reader, _),
    ):
        before = None
        while before != sent:
            before = sent
            await asyncio.sleep(0.1)
        assert sent < megabytes
        received = 0
        while data := await reader.read(2**20):
            received += len(data)
        assert received == megabytes * 2**20


@on_both_loops
async def test_a_reset_is_not_passed_off_as_a_clean_end():
    async def reset(reader, writer):
        await reader.read(1)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async with (
        TcpServer(reset) as origin,
        guarding("127.0.0.1") as guard,
        through(guard, "127.0.0.1", origin.port) as (reader, writer),
    ):
        writer.write(b"?")
        with pytest.raises(ConnectionResetError):
            await reader.read()


@on_both_loops
async def test_close_ends_the_listener_and_both_ends_of_a_relay():
    async with (
        TcpServer() as origin,
        guarding("127.0.0.1") as guard,
        through(guard, "127.0.0.1", origin.port) as (reader, _),
    ):
        guard.close()
        with pytest.raises(ConnectionRefusedError):
            await asyncio.open_connection(*host_and_port(guard.proxy_server))
        assert await reader.read() == b""
        await origin.hung_up.wait()


@on_both_loops
async def test_close_abandons_a_dial():
    asked = asyncio.Event()

    async def never_answer(reader, _):
        await reader.readline()
        asked.set()
        await reader.read()

    async with (
        TcpServer(never_answer) as proxy,
        guarding("shop.test", proxies=Proxies(https=f"127.0.0.1:{proxy.port}")) as guard,
        through(guard, "shop.test", 443) as (_, writer),
    ):
        writer.write(b"\x16")
        await asked.wait()
        guard.close()
        await asyncio.wait_for(proxy.hung_up.wait(), 5)
        assert guard.failure("shop.test", 443) is None


@on_both_loops
async def test_plain_http_passes_a_proxy_that_tunnels_to_443_only():
    async with (
        TcpServer(repeat_request_lines) as origin,
        OutboundProxy({"shop.test": origin.port}, credentials=("ann", "pw"), connect_ports={443}) as proxy,
        guarding("shop.test", proxies=Proxies(http=proxy.url)) as guard,
        through(guard, "shop.test", 80) as (reader, writer),
    ):
        for path in (b"/a%2Fb", b"/c?d"):
            writer.write(b"GET %s HTTP/1.1\r\nHost: shop.test\r\n\r\n" % path)
            assert (await reader.readuntil(b"\0")).endswith(b"GET %s HTTP/1.1\0" % path)
        assert proxy.lines == ["GET http://shop.test/a%2Fb", "GET http://shop.test/c?d"]


@pytest.mark.parametrize(
    ("scheme", "first_bytes"),
    [("https", b"\x16\3\1"), ("http", b"GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n")],
    ids=["TLS", "WebSocket"],
)
@on_both_loops
async def test_tls_and_sockets_are_tunnelled_by_their_schemes_proxy(scheme, first_bytes):
    async with (
        TcpServer() as origin,
        OutboundProxy({"shop.test": origin.port}) as proxy,
        guarding("shop.test", proxies=Proxies(**{scheme: proxy.url})) as guard,
        through(guard, "shop.test", 8000) as (reader, writer),
    ):
        writer.write(first_bytes)
        assert await reader.readexactly(len(first_bytes)) == first_bytes
        assert proxy.lines == ["CONNECT shop.test:8000"]


@pytest.mark.parametrize(
    "first_bytes", [b"\x16\3\1", b"GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n"], ids=["TLS", "HTTP"]
)
@on_both_loops
async def test_a_proxys_demand_for_a_password_is_a_failure(first_bytes):
    async with (
        OutboundProxy(credentials=("ann", "pw")) as proxy,
        guarding("shop.test", proxies=Proxies(*[f"127.0.0.1:{proxy.port}"] * 2)) as guard,
        through(guard, "shop.test", 8000) as (reader, writer),
    ):
        writer.write(first_bytes)
        assert await reader.read() == b""
        assert isinstance(guard.failure("shop.test", 8000), Unreachable)
        assert "the proxy answered 407" in str(guard.failure("shop.test", 8000))
