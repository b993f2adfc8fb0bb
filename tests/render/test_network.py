"""Real protocols through the guard, directly and behind an outbound proxy."""

import asyncio
import contextlib
import datetime
import ssl

import hypercorn.asyncio
import pytest
import trustme
from aiohttp import web

from stillframe import Health, Renderer
from stillframe.errors import Refused, Unreachable
from tests.support.proxy import OutboundProxy
from tests.support.site import PROSE, SETTINGS, SHOW, Site
from tests.support.sockets import TcpServer, closed_port

CA = trustme.CA()


def tls(*names, **validity):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    CA.issue_cert(*names, **validity).configure_cert(context)
    return context


@pytest.fixture
def ca_file(tmp_path):
    CA.cert_pem.write_to_path(tmp_path / "ca.pem")
    return str(tmp_path / "ca.pem")


@contextlib.asynccontextmanager
async def http2_site(html, folder):
    async def app(scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/html")]})
            await send({"type": "http.response.body", "body": f"<h1>HTTP/{scope['http_version']}</h1>{html}".encode()})

    CA.issue_cert("shop.test").private_key_and_cert_chain_pem.write_to_path(folder / "shop.pem")
    config, stop = hypercorn.Config(), asyncio.Event()
    config.certfile = config.keyfile = str(folder / "shop.pem")
    config.bind, config.graceful_timeout, config.errorlog = ["127.0.0.1:0"], 0, None
    sockets = config.create_sockets()
    sockets.secure_sockets[0].listen()
    config.create_sockets = lambda: sockets
    server = asyncio.create_task(hypercorn.asyncio.serve(app, config, shutdown_trigger=stop.wait))
    try:
        yield sockets.secure_sockets[0].getsockname()[1]
    finally:
        stop.set()
        with contextlib.suppress(OSError):
            await server


async def socket(request):
    connection = web.WebSocketResponse()
    await connection.prepare(request)
    async for message in connection:
        await connection.send_str(f"socket says {message.data}")
    return connection


async def cors_api(request):
    headers = {"Access-Control-Allow-Origin": request.headers["Origin"], "Access-Control-Allow-Headers": "x-key"}
    return web.Response(text=f"api saw {request.headers.get('x-key')}", headers=headers)


@pytest.mark.parametrize("proxied", [False, True])
async def test_https_http2_sockets_and_cors(tmp_path, ca_file, proxied):
    async with contextlib.AsyncExitStack() as stack:
        api = await stack.enter_async_context(Site("api.test", tls("api.test")))
        script = f"""{SHOW}
            fetch('{api.add("/data", cors_api)}', {{headers: {{'x-key': 'k'}}}}).then((r) => r.text()).then(show);
            const socket = new WebSocket('{api.add("/live", socket).replace("https", "wss")}');
            socket.onopen = () => socket.send('hello');
            socket.onmessage = ({{data}}) => show(data);"""
        port = await stack.enter_async_context(http2_site(f"<script>{script}</script>", tmp_path))
        settings = SETTINGS | {"network": {"ca_file": ca_file}}
        if proxied:
            proxy = OutboundProxy(hosts={"shop.test": port, "api.test": api.port}, credentials=("user", "pass"))
            await stack.enter_async_context(proxy)
            settings["network"]["https_proxy"] = f"http://user:pass@127.0.0.1:{proxy.port}"
            settings |= {"host_resolver_rules": {}, "allow": ["api.test"]}
        renderer = await stack.enter_async_context(Renderer(settings))
        snapshot = await renderer.render(f"https://shop.test:{port}/")
    assert snapshot.health is Health.COMPLETE
    for text in ("<h1>HTTP/2</h1>", "<p>api saw k</p>", "<p>socket says hello</p>"):
        assert text in snapshot.html
    if proxied:
        assert {f"CONNECT shop.test:{port}", f"CONNECT api.test:{api.port}"} <= {
            " ".join(line.split()[:2]) for line in proxy.lines
        }


async def test_plain_http_behind_a_proxy(site):
    site.add("/data", "from the origin")
    path = site.page(script="fetch('/data').then((r) => r.text()).then(show)").removeprefix(site.url)
    async with OutboundProxy(hosts={"shop.test": site.port}, connect_ports={443}) as proxy:
        settings = SETTINGS | {"host_resolver_rules": {}, "network": {"http_proxy": proxy.url}}
        async with Renderer(settings) as renderer:
            assert "<p>from the origin" in (await renderer.render(f"http://shop.test{path}")).html


async def test_a_bad_certificate_is_an_error_that_names_the_cause(renderer, ca_file):
    past = {"not_before": datetime.datetime(2020, 1, 1), "not_after": datetime.datetime(2020, 2, 1)}
    async with Renderer(SETTINGS | {"network": {"ca_file": ca_file}}) as trusting:
        for engine, context, cause in (
            (renderer, tls("shop.test"), "not signed by a trusted authority"),
            (trusting, tls("other.test"), "for another host name"),
            (trusting, tls("shop.test", **past), "has expired"),
        ):
            async with Site("shop.test", context) as site:
                with pytest.raises(Unreachable, match=f"{site.url}/: its certificate .*{cause}"):
                    await engine.render(site.page(path="/"))


async def test_no_request_of_a_page_reaches_an_address_that_is_not_allowed(renderer, site):
    async with TcpServer() as forbidden:
        target = f"127.0.0.1:{forbidden.port}"
        site.add("/hop", status=302, headers={"Location": f"http://{target}/"})
        site.add("/worker.js", f"fetch('http://{target}/').catch(() => postMessage('worker refused'))")
        script = f"""
            fetch('http://{target}/').catch(() => show('fetch refused'));
            fetch('/hop').catch(() => show('hop refused'));
            new WebSocket('ws://{target}/').onerror = () => show('socket refused');
            new Worker('/worker.js').onmessage = ({{data}}) => show(data);
            navigator.sendBeacon('http://{target}/');"""
        body = f"<iframe src='http://{target}/'></iframe><img src='http://{target}/'><link rel=preconnect href='http://{target}'>"
        snapshot = await renderer.render(
            site.page(PROSE + body, script=script), config={"block": {"resource_types": []}}
        )
    assert [name for name in ("fetch", "hop", "socket", "worker") if f"<p>{name} refused" not in snapshot.html] == []
    assert forbidden.connections == 0


async def test_urls_from_strangers_need_the_allow_list(site):
    async with Renderer(trust_urls=False) as renderer:
        with pytest.raises(Refused, match="--allow"):
            await renderer.render(site.page())
    assert site.requests == []


async def test_an_origin_that_is_down_is_named(renderer):
    with closed_port() as port, pytest.raises(Unreachable, match=f"http://127.0.0.1:{port}/page: .*connection refused"):
        await renderer.render(f"http://127.0.0.1:{port}/page")


@pytest.mark.parametrize("call", ["fetch", "xhr"])
async def test_data_is_revalidated_on_every_render_without_a_preflight(renderer, site, other_site, call):
    headers = {"Cache-Control": "max-age=3600", "Access-Control-Allow-Origin": "*"}
    read = {
        "fetch": "(url) => fetch(url).then((r) => r.text()).then(show)",
        "xhr": """(url) => {
            const r = new XMLHttpRequest(); r.open('GET', url); r.onload = () => show(r.response); r.send() }""",
    }
    url = site.page(script=f"['/price', '{other_site.url}/stock'].forEach({read[call]})")
    for version in ("old", "new"):
        site.add("/price", f"{version} price", headers=headers)
        other_site.add("/stock", f"{version} stock", headers=headers)
        html = (await renderer.render(url)).html
        assert f"<p>{version} price" in html
        assert f"<p>{version} stock" in html
    assert {request.method for request in other_site.requests} == {"GET"}


async def test_markers_and_secrets_go_to_the_rendered_origin_only(renderer, site, other_site):
    for each in (site, other_site):
        each.add("/api", "{}", headers={"Access-Control-Allow-Origin": "*"})
        each.add("/app.js", "")
        each.add("/frame", "")
    site.add("/hop", status=302, headers={"Location": f"{other_site.url}/api"})
    parts = "".join(f"<script src={to}/app.js></script><iframe src={to}/frame></iframe>" for to in ("", other_site.url))
    url = site.page(parts, script=f"fetch('/api'); fetch('/hop'); fetch('{other_site.url}/api')", path="/")
    secrets = {"bypass": {"header": "X-Pass", "token": "t0ken"}, "extra_headers": {"X-Extra": "1"}}
    snapshot = await renderer.render(url, config=secrets, format="har")
    for request in site.requests:
        assert (request.headers["x-pass"], request.headers["x-prerender"]) == ("t0ken", "1")
        assert ("x-extra" in request.headers) == (request.path == "/")
        assert " Prerender " in request.headers["user-agent"]
    assert sorted(request.path for request in other_site.requests) == ["/api", "/api", "/app.js", "/frame"]
    assert not any({"x-pass", "x-prerender", "x-extra"} & {n.lower() for n in r.headers} for r in other_site.requests)
    assert b"t0ken" not in snapshot.body


async def test_analytics_are_answered_locally(site):
    async with Site("shop.2o7.net") as collector:
        beacon = f"{collector.url}/b/ss/shop/1"
        script = f"""navigator.sendBeacon('{beacon}');
            fetch('{beacon}', {{method: 'POST', credentials: 'include'}}).then((r) => show('status ' + r.status))"""
        settings = SETTINGS | {"host_resolver_rules": {collector.host: "127.0.0.1"}}
        async with Renderer(settings) as renderer:
            snapshot = await renderer.render(site.page(script=script))
            assert (snapshot.health, "<p>status 204" in snapshot.html, collector.requests) == (
                Health.COMPLETE,
                True,
                [],
            )
            await renderer.render(site.page(script=script), config={"block": {"trackers": False}})
            assert collector.requests


async def test_a_stuck_third_party_style_sheet_does_not_keep_the_page_from_running(renderer, site, other_site):
    sheet = f"<link rel=stylesheet href='{other_site.hang('/fonts.css')}'>"
    url = site.page(head=sheet, script="show('booted')")
    snapshot = await renderer.render(url, config={"settle": {"third_party_ms": 300, "long_poll_ms": 1000}})
    assert (snapshot.health, "<p>booted" in snapshot.html) == (Health.COMPLETE, True)
