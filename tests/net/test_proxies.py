from base64 import b64encode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stillframe.errors import ConfigError
from stillframe.net.proxies import AbsoluteForm, Proxies, Proxy


def test_each_scheme_has_its_own_proxy():
    proxies = Proxies(https="proxy.test:3128")
    assert proxies.choose("shop.com", 443, tls=True) == Proxy("proxy.test", 3128)
    assert proxies.choose("shop.com", 443, tls=False) is None


@pytest.mark.parametrize(
    ("bypass", "host", "direct"),
    [
        ("", "localhost", False),
        ("*", "shop.com", True),
        ("a.com, Shop.com", "www.shop.com", True),
        (".shop.com", "shop.com", True),
        ("*.shop.com", "www.shop.com", True),
        ("shop.com", "myshop.com", False),
        ("shop.com:80", "shop.com", True),
        ("shop.com:81", "shop.com", False),
        ("<local> ::1", "::1", True),
        ("10.0.0.0/8,fd00::/8", "10.1.2.3", True),
        ("10.0.0.0/8,fd00::/8", "192.0.2.1", False),
    ],
)
def test_bypass_follows_no_proxy(bypass, host, direct):
    assert (Proxies("http://proxy.test", bypass=bypass).choose(host, 80, tls=False) is None) == direct


def test_credentials_are_unescaped_and_never_shown():
    proxies = Proxies("http://ann:hunter2%40@proxy.test")
    login = b64encode(b"ann:hunter2@").decode()
    assert proxies.choose("shop.com", 80, tls=False).authorization == f"Basic {login}"
    assert "hunter2" not in repr(proxies)
    assert login not in repr(proxies)


@pytest.mark.parametrize(
    "url", ["socks5://a:hunter2@p:1", "http://a:hunter2@p:x", "http://a:1/hunter2@p", "a:hunter2@"]
)
def test_an_unusable_proxy_is_a_config_error(url):
    with pytest.raises(ConfigError, match="http://host:port") as caught:
        Proxies(url)
    assert "hunter2" not in str(caught.value)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 200))
def test_every_request_is_rewritten_however_the_stream_is_cut(size):
    body = b"GET /inside HTTP/1.1\r\n\r\n"
    template = b"POST %s/a%%2Fb HTTP/1.1\r\nContent-Length: 24\r\n%s\r\n" + body + b"GET %s//c?d HTTP/1.1\r\n%s\r\n"
    stream = template % (b"", b"", b"", b"")
    rewriter = AbsoluteForm(Proxy("proxy.test", 3128, "Basic eA=="), "shop.com", 80)
    output = b"".join(rewriter.rewrite(stream[start : start + size]) for start in range(0, len(stream), size))
    assert output == template % ((b"http://shop.com", b"Proxy-Authorization: Basic eA==\r\n") * 2)


def test_a_chunked_body_stays_chunked():
    rest = b"/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\ntea\r\n0\r\n\r\n"
    assert AbsoluteForm(Proxy("p", 1), "::1", 81).rewrite(b"PUT " + rest) == b"PUT http://[::1]:81" + rest


def test_a_request_cannot_name_another_host():
    with pytest.raises(ValueError, match="not a plain HTTP request"):
        AbsoluteForm(Proxy("p", 1), "shop.com", 80).rewrite(b"GET http://other.com/ HTTP/1.1\r\n\r\n")
