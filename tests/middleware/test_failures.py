"""However the service fails, the site answers."""

import asyncio
import ssl
import subprocess
import sys
from wsgiref.util import setup_testing_defaults

import pytest
import trustme

from stillframe.errors import ConfigError
from stillframe.middleware import ASGIMiddleware, WSGIMiddleware
from tests.middleware.support import GOOGLEBOT, FakeService
from tests.support.service import eventually
from tests.support.sockets import TcpServer, closed_port

SITE = "https://shop.test"
HEAD = b"HTTP/1.1 200 OK\r\nX-Stillframe: 1\r\nContent-Type: text/html\r\n"


def through_wsgi(**options):
    app = WSGIMiddleware(lambda environ, start: [b"site"], sites=SITE, **options)

    async def get(path="/"):
        environ = {"PATH_INFO": path, "HTTP_HOST": "shop.test", "HTTP_USER_AGENT": GOOGLEBOT, "wsgi.multithread": True}
        setup_testing_defaults(environ)
        return b"".join(await asyncio.to_thread(app, environ, lambda *_: None)).decode()

    return get


def through_asgi(**options):
    async def site(scope, receive, send):
        await send({"body": b"site"})

    app = ASGIMiddleware(site, sites=SITE, **options)

    async def get(path="/"):
        headers, sent = [(b"host", b"shop.test"), (b"user-agent", GOOGLEBOT.encode())], asyncio.Queue()
        await app(
            {"type": "http", "method": "GET", "path": path, "query_string": b"", "headers": headers}, None, sent.put
        )
        return b"".join(sent.get_nowait().get("body", b"") for _ in range(sent.qsize())).decode()

    return get


@pytest.fixture(params=[through_wsgi, through_asgi])
def through(request):
    return request.param


@pytest.fixture
async def service():
    async with FakeService() as started:
        yield started


def answering(reply):
    async def handler(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(reply)

    return TcpServer(handler)


async def test_a_service_that_is_down_is_named_in_the_log_without_secrets(through, caplog):
    with closed_port() as port:
        assert await through(service=f"http://127.0.0.1:{port}", token="s3cret")() == "site"
    assert f"could not reach http://127.0.0.1:{port}: Connection refused" in caplog.text
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"nonsense\r\n\r\n",
        HEAD + b"Content-Length: 99\r\n\r\nhalf a page",
        HEAD + b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\nanother program",
        b"HTTP/1.1 301 Moved\r\nX-Stillframe: 1\r\nLocation: http://shop.test/\r\n\r\nround in circles",
    ],
)
async def test_a_broken_reply_is_not_relayed(through, reply):
    async with answering(reply) as server:
        assert await through(service=f"http://127.0.0.1:{server.port}")() == "site"
    assert server.connections == 1


async def test_the_deadline_covers_a_reply_that_trickles_in(through, caplog):
    async def trickle(reader, writer):
        writer.write(HEAD + b"\r\n")
        while True:
            writer.write(b"x")
            await writer.drain()
            await asyncio.sleep(0.01)

    async with TcpServer(trickle) as server:
        assert await through(service=f"http://127.0.0.1:{server.port}", timeout_s=0.2)() == "site"
        await server.hung_up.wait()
    assert "no answer within 0.2 s" in caplog.text


async def test_a_connection_that_the_service_closed_is_replaced(through):
    async with answering(HEAD + b"Content-Length: 4\r\n\r\npage") as server:
        get = through(service=f"http://127.0.0.1:{server.port}")
        assert [await get() for _ in range(5)] == ["page"] * 5


async def test_a_failing_service_is_skipped(through, service, caplog):
    get = through(service=service.url, pause_s=1000)
    for _ in range(10):
        assert await get("/foreign") == "site"
    assert await get("/fine") == "site"
    assert len(service.asked) == 3
    assert len(caplog.records) == 2 and "skipped for 1000 s" in caplog.text


async def test_a_skipped_service_is_tried_again(through, service):
    get = through(service=service.url, pause_s=0.1)
    for _ in range(3):
        await get("/error-401")

    async def is_back():
        return await get() != "site"

    await eventually(is_back)
    assert "snapshot" in await get()


async def test_slow_and_broken_pages_do_not_count_against_the_service(through, service):
    get = through(service=service.url, pause_s=1000)
    for path in ["/pending", "/error-504", "/status-503"] * 4:
        await get(path)
    assert "snapshot" in await get()


async def test_requests_over_the_cap_get_cached_pages_without_waiting(through, service):
    get = through(service=service.url, max_waiting=2, timeout_s=100)
    waiting = [asyncio.create_task(get("/held")) for _ in range(2)]
    await eventually(lambda: len(service.asked) == 2)
    assert await get("/held") == "site"
    assert "snapshot" in await get("/cached")
    service.release.set()
    assert all("snapshot" in text for text in [*await asyncio.gather(*waiting), await get("/held")])


async def test_a_service_behind_tls_and_a_path_is_reached(through, tmp_path):
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    async with FakeService(ssl_context=context) as service:
        assert await through(service=service.url)() == "site"
        get = through(service=f"{service.url}/snapshots/", ca_file=str(tmp_path / "ca.pem"))
        assert await get("/a b") == f"snapshot of snapshots/{SITE}/a%20b é"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sites": []}, "needs the site's public origin"),
        ({"sites": "shop.test"}, "no scheme"),
        ({"sites": "https://shop.test/de"}, "takes an origin"),
        ({"sites": "https://*"}, "takes an origin"),
        ({"service": "127.0.0.1:8000"}, "`service` takes a URL"),
        ({"service": None}, "`service` must be a URL"),
        ({"timeout": 3}, "the nearest one is `timeout_s`"),
        ({"timeout_s": 0}, "above 0"),
        ({"max_waiting": -1}, "whole number"),
        ({"kinds": ["people"]}, "search, social, ai, seo"),
        ({"exclude": ["("]}, "not a regular expression"),
        ({"extra_bots": [""]}, "every browser"),
        ({"token": "a\r\nb"}, "one line"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        WSGIMiddleware(None, **{"sites": SITE} | options)


def test_importing_it_loads_no_browser_or_server_code():
    code = "import sys, stillframe.middleware.django; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    own = {name.split(".")[1] for name in modules if name.startswith("stillframe.")}
    assert own == {"middleware", "errors", "urls"}
    assert not {"aiohttp", "uvicorn", "uvloop", "apsw", "redis", "msgspec"} & set(modules)
