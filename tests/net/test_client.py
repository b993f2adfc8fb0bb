import asyncio
import gzip
import ssl

import pytest
import trustme
from aiohttp import web

from stillframe.errors import ConfigError, InvalidUrl, Refused, Unreachable
from stillframe.net.client import Client
from stillframe.net.dial import Dialler, Proxies
from stillframe.net.policy import Policy
from tests.support.proxy import OutboundProxy
from tests.support.site import Site
from tests.support.sockets import TcpServer, closed_port


def client_for(*allowed, proxies=None, **options):
    return Client(Dialler(Policy.parse(allowed or ["127.0.0.1"]), proxies or Proxies()), **options)


def answering(reply):
    async def handler(reader, writer):
        await reader.read(65536)
        writer.write(reply)

    return TcpServer(handler)


@pytest.fixture
async def secure_site(tmp_path):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1", "shop.test").configure_cert(context)
    async with Site(ssl_context=context) as site:
        site.add("/", "secure")
        yield site


async def test_escapes_are_kept_connections_reused_and_cookies_forgotten(site):
    site.add("/", "hello", headers={"Set-Cookie": "a=1"})
    async with client_for() as client:
        assert (await client.fetch(site.url)).body == b"hello"
        assert (await client.fetch(f"{site.url}/a%2Fb/%7e/é?q=%26+%41#part")).status == 404
    first, second = site.requests
    assert second.raw_path == "/a%2Fb/%7e/%C3%A9?q=%26+%41"
    assert "Cookie" not in second.headers
    assert first.protocol is second.protocol


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
async def test_a_private_address_is_refused_however_it_is_spelled(site, host):
    async with client_for("*") as client:
        with pytest.raises(Refused, match="--allow"):
            await client.fetch(f"http://{host}:{site.port}/")
    assert not site.requests


async def test_a_redirect_is_judged_like_any_other_request(site):
    async with Site() as private, client_for(f"127.0.0.1:{site.port}") as client:
        url = site.add("/", status=302, headers={"Location": private.url})
        assert (await client.fetch(url)).status == 302
        with pytest.raises(Refused):
            await client.fetch(url, max_redirects=5)
    assert not private.requests


async def test_headers_follow_a_redirect_within_the_origin_only(site):
    async with Site() as other, client_for() as client:
        site.add("/near", status=301, headers={"Location": other.add("/far", "there")})
        url = site.add("/", status=307, headers={"Location": "near"})
        fetched = await client.fetch(url, max_redirects=2, headers={"X-Bypass": "secret", "user-agent": "Mine"})
    assert (fetched.url, fetched.body) == (f"{other.url}/far", b"there")
    assert site.hits("/near")[0].headers["X-Bypass"] == "secret"
    assert "X-Bypass" not in other.requests[0].headers
    assert other.requests[0].headers.getall("User-Agent") == ["Mine"]


@pytest.mark.parametrize(("location", "cause"), [("/", "more than 3 times"), ("mailto:a", 'redirects to "mailto:a"')])
async def test_redirects_that_lead_nowhere_are_named(site, location, cause):
    async with client_for() as client:
        with pytest.raises(Unreachable, match=cause):
            await client.fetch(site.add("/", status=302, headers={"Location": location}), max_redirects=3)


async def test_a_long_header_is_read(site):
    hint = ", ".join(f"/page/{number}" for number in range(20_000))
    async with client_for() as client:
        assert (await client.fetch(site.add("/", headers={"X-Hint": hint}))).headers["x-hint"] == hint


async def test_the_size_limit_counts_decompressed_bytes(site):
    packed = gzip.compress(b"a" * 1_000_000)
    url = site.add("/", packed, headers={"Content-Encoding": "gzip"})
    async with client_for() as client, client_for(decompress=False) as verbatim:
        assert len((await client.fetch(url)).body) == 1_000_000
        assert (await verbatim.fetch(url, max_bytes=10_000)).body == packed
        with pytest.raises(Unreachable, match="limit of 10,000 bytes"):
            await client.fetch(url, max_bytes=10_000)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"", "closed before the answer"),
        (b"SSH-2.0-OpenSSH\r\n\r\n", "not valid HTTP"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nshort", "cut short"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nContent-Encoding: gzip\r\n\r\nplain", "could not be decoded"),
    ],
)
async def test_a_broken_reply_has_a_plain_cause_and_no_secret(reply, cause):
    async with answering(reply) as server, client_for() as client:
        with pytest.raises(Unreachable, match=cause) as caught:
            await client.fetch(f"http://me:secret@127.0.0.1:{server.port}/", headers={"X-Bypass": "secret"})
    assert "secret" not in str(caught.value)


async def test_a_closed_port_a_silent_server_and_a_bad_url_are_named(site):
    async with client_for() as client:
        with closed_port() as port, pytest.raises(Unreachable, match="connection refused"):
            await client.fetch(f"http://127.0.0.1:{port}/")
        with pytest.raises(Unreachable, match=r"within 0\.05 s"):
            await client.fetch(site.hang("/"), timeout_s=0.05)
        for url in ("ftp://127.0.0.1/", "shop", "http://"):
            with pytest.raises(InvalidUrl):
                await client.fetch(url)


async def test_a_private_ca_is_trusted_only_when_given(secure_site, site, tmp_path):
    async with client_for() as client:
        with pytest.raises(Unreachable, match=r"not trusted.*network\.ca_file"):
            await client.fetch(secure_site.url)
        with pytest.raises(Unreachable, match="TLS handshake failed"):
            await client.fetch(f"https://127.0.0.1:{site.port}/")
    async with client_for("127.0.0.1", "localhost", ca_file=str(tmp_path / "ca.pem")) as client:
        assert (await client.fetch(secure_site.url)).body == b"secure"
        with pytest.raises(Unreachable, match="Hostname mismatch"):
            await client.fetch(f"https://localhost:{secure_site.port}/")


async def test_an_unusable_ca_file_is_a_config_error(tmp_path):
    with pytest.raises(ConfigError, match="cannot read"):
        client_for(ca_file=str(tmp_path / "ca.pem"))
    (tmp_path / "ca.pem").write_text("nothing")
    with pytest.raises(ConfigError, match="no certificate"):
        client_for(ca_file=str(tmp_path / "ca.pem"))


async def test_an_outbound_proxy_forwards_plain_requests_and_tunnels_the_rest(site, secure_site, tmp_path):
    async def greet(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_str("hi")
        return socket

    site.add("/", "plain")
    site.add("/socket", greet)
    hosts = {"shop.test:80": site.port, "shop.test:443": secure_site.port}
    async with (
        OutboundProxy(hosts, credentials=("me", "p@ss")) as proxy,
        client_for("shop.test", proxies=Proxies(proxy.url, proxy.url), ca_file=str(tmp_path / "ca.pem")) as client,
    ):
        for url, body in [("http://shop.test/", b"plain")] * 2 + [("https://shop.test/", b"secure")]:
            assert (await client.fetch(url)).body == body
        async with asyncio.timeout(30), client.session.ws_connect("http://shop.test/socket") as socket:
            assert await socket.receive_str() == "hi"
    assert proxy.lines == ["GET http://shop.test/"] * 2 + ["CONNECT shop.test:443", "CONNECT shop.test:80"]
    assert not any("Proxy-Authorization" in request.headers for request in site.requests + secure_site.requests)
