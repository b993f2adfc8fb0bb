"""Public addresses appear only in requests to the test's proxy, which maps them to loopback."""

import asyncio
import socket

import pytest

from stillframe.errors import ConfigError, Refused, Unreachable
from stillframe.net.dial import Dialler, Proxies, Traffic
from stillframe.net.policy import Policy
from tests.support.proxy import OutboundProxy
from tests.support.sockets import TcpServer, closed_port

ANY_PUBLIC = Policy.parse(["*"])
SHOP = Policy.parse(["shop.test"])
PUBLIC, OTHER_PUBLIC = "93.184.216.34", "93.184.216.35"


class Dns(dict):
    lookups = 0

    async def getaddrinfo(self, host, port, **_):
        self.lookups += 1
        if host not in self:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, 0)) for address in self[host]]


@pytest.fixture(autouse=True)
async def dns(monkeypatch):
    records = Dns()
    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", records.getaddrinfo)
    return records


@pytest.fixture
async def origin():
    async with TcpServer() as server:
        yield server


async def echoes(dialler, host, port, traffic=Traffic.TLS):
    link = await dialler.connect(host, port, traffic)
    loop = asyncio.get_running_loop()
    with link.sock:
        assert link.sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
        await loop.sock_sendall(link.sock, b"tea")
        return await loop.sock_recv(link.sock, 3) == b"tea"


def behind(proxy, policy=ANY_PUBLIC, **options):
    return Dialler(policy, Proxies(proxy.url, proxy.url), **options)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "app.localhost", "2130706433", "inside.test"])
async def test_loopback_is_reached_only_when_named(host, origin, dns):
    dns["inside.test"] = ["127.0.0.1"]
    with pytest.raises(Refused, match=rf"--allow \S+:{origin.port}"):
        await Dialler(ANY_PUBLIC.allowing(host, 1)).connect(host, origin.port)
    assert await echoes(Dialler(ANY_PUBLIC.allowing(host, origin.port)), host, origin.port)
    assert origin.connections == 1


async def test_dials_share_one_lookup(origin, dns):
    dns["shop.test"] = ["127.0.0.1"]
    dialler = Dialler(SHOP)
    assert all(await asyncio.gather(*(echoes(dialler, "shop.test", origin.port) for _ in range(3))))
    assert await echoes(dialler, "shop.test", origin.port)
    assert dns.lookups == 1


async def test_the_most_specific_mapping_wins_and_counts_as_named(origin):
    with closed_port() as port:
        dialler = Dialler(ANY_PUBLIC, resolve={"*.test": f"127.0.0.1:{port}", "a.test": "127.0.0.1"})
        assert await echoes(dialler, "a.test", origin.port)
        with pytest.raises(Unreachable, match=r"b\.test:443: connection refused$"):
            await dialler.connect("b.test", 443)


def test_a_bad_mapping_is_a_config_error():
    with pytest.raises(ConfigError, match=r"shop\.test"):
        Dialler(ANY_PUBLIC, resolve={"shop.test": "http://127.0.0.1"})


async def test_failures_have_plain_causes():
    with pytest.raises(Unreachable, match=r"shop\.test:443: no such host$"):
        await Dialler(ANY_PUBLIC).connect("shop.test", 443)
    with pytest.raises(Unreachable, match="not a valid host name"):
        await Dialler(ANY_PUBLIC).connect("shop.test\r\nX: 1", 443)
    with closed_port() as port, pytest.raises(Unreachable, match=r"the proxy at .* connection refused$"):
        await Dialler(SHOP, Proxies(https=f"127.0.0.1:{port}")).connect("shop.test", 443)


async def test_a_silent_proxy_meets_the_deadline_and_is_hung_up_on():
    async with TcpServer(lambda reader, _: reader.read()) as silent:
        with pytest.raises(Unreachable, match=r"no answer within 0\.3 s"):
            await Dialler(SHOP, Proxies(https=f"127.0.0.1:{silent.port}"), timeout_s=0.3).connect("shop.test", 443)
        await asyncio.wait_for(silent.hung_up.wait(), 5)


async def test_a_named_host_needs_no_dns_behind_a_proxy(origin, dns):
    async with OutboundProxy({"shop.test": origin.port}, credentials=("ann", "p@ss:/")) as proxy:
        assert await echoes(behind(proxy, SHOP), "shop.test", 443)
    assert (proxy.lines, dns.lookups) == (["CONNECT shop.test:443"], 0)


async def test_a_wrong_proxy_password_is_reported_and_not_shown():
    async with OutboundProxy(credentials=("ann", "right")) as proxy:
        with pytest.raises(Unreachable, match="the proxy answered 407") as caught:
            await Dialler(SHOP, Proxies(https=f"ann:hunter2@127.0.0.1:{proxy.port}")).connect("shop.test", 443)
    assert "hunter2" not in str(caught.value)


async def test_a_bypassed_host_is_dialled_directly(origin):
    async with OutboundProxy() as proxy:
        proxies = Proxies(proxy.url, proxy.url, "localhost,127.0.0.0/8")
        dialler = Dialler(Policy.parse(["localhost"]), proxies, {"shop.test": "127.0.0.1"})
        assert await echoes(dialler, "localhost", origin.port)
        assert await echoes(dialler, "shop.test", origin.port)
    assert proxy.lines == []


async def test_the_proxy_is_asked_for_the_addresses_that_were_judged(origin, dns):
    dns["cdn.test"] = ["127.0.0.1", PUBLIC, OTHER_PUBLIC]
    async with OutboundProxy({OTHER_PUBLIC: origin.port}) as proxy:
        assert await echoes(behind(proxy), "cdn.test", 80, Traffic.HTTP)
    assert proxy.lines == [f"CONNECT {PUBLIC}:80", f"CONNECT {OTHER_PUBLIC}:80"]


async def test_plain_http_is_forwarded_where_tunnels_are_forbidden_unless_the_name_is_partly_private(dns):
    dns.update({"cdn.test": [PUBLIC], "mixed.test": [PUBLIC, "127.0.0.1"]})
    async with OutboundProxy(connect_ports={443}) as proxy:
        link = await behind(proxy).connect("cdn.test", 80, Traffic.HTTP)
        link.sock.close()
        assert link.forwarder.port == proxy.port
        with pytest.raises(Unreachable, match="the proxy answered 403"):
            await behind(proxy).connect("mixed.test", 80, Traffic.HTTP)


async def test_without_dns_an_unnamed_host_is_reached_over_tls(origin):
    async with OutboundProxy({"cdn.test": origin.port}) as proxy:
        assert await echoes(behind(proxy), "cdn.test", 443)


@pytest.mark.parametrize(
    ("host", "traffic"),
    [
        ("127.0.0.1", Traffic.TLS),
        ("inside.test", Traffic.TLS),
        ("wiki", Traffic.TLS),
        ("db.internal", Traffic.TLS),
        ("unknown.test", Traffic.HTTP),
        ("unknown.test", Traffic.STREAM),
    ],
)
async def test_a_proxy_is_no_way_round_the_policy(host, traffic, origin, dns):
    dns["inside.test"] = ["127.0.0.1"]
    async with OutboundProxy({host: origin.port}) as proxy:
        with pytest.raises(Refused, match="--allow"):
            await behind(proxy).connect(host, origin.port, traffic)
    assert proxy.lines == []
