"""Every render is a first visit, and assets are shared all the same. The corpus has a page for each kind of storage."""

import asyncio

import pytest
from aiohttp import web

from stillframe import Renderer
from tests.support.site import SETTINGS

CACHEABLE = {"Cache-Control": "public, max-age=3600"}
WRITE = "localStorage.a = sessionStorage.a = 'left'; document.cookie = 'a=left'"
READ = "[localStorage.a, sessionStorage.a, document.cookie].join('')"


def bundle(site, version, headers=CACHEABLE):
    site.add("/app.js", f"document.body.append('version ' + {version})", headers=headers)


async def test_a_tab_is_reused_unless_incognito_is_asked_for(site):
    for incognito, downloads in ((False, 1), (True, 3)):
        site.requests.clear()
        bundle(site, 1)
        settings = {"incognitoPages": incognito, "resourceCache": {"enabled": False}}
        async with Renderer(SETTINGS | settings) as renderer:
            for _ in range(3):
                assert "version 1" in (await renderer.render(site.page("<script src=/app.js></script>"))).html
        assert len(site.hits("/app.js")) == downloads


@pytest.mark.parametrize("when", ["now", "pagehide"])
async def test_what_another_sites_frame_stores_is_gone(renderer, site, other_site, when):
    write = WRITE if when == "now" else f"onpagehide = () => {{ {WRITE} }}"
    frame = other_site.page(script=f"parent.postMessage('found [' + {READ} + ']', '*'); {write}")
    url = site.page(f"<iframe src={frame}></iframe>", script="onmessage = ({data}) => show(data)")
    for _ in range(3):
        assert "<p>found []" in (await renderer.render(url)).html


async def test_credentials_and_client_hints_are_gone(renderer, site):
    async def private(request):
        known = "Authorization" in request.headers
        return web.Response(status=200 if known else 401, headers={"WWW-Authenticate": 'Basic realm="r"'}, text="x")

    site.add("/private", private)
    login = (
        "const r = new XMLHttpRequest(); r.open('GET', '/private', true, 'user', "
        "'pass'); r.onload = () => show('got ' + r.status); r.send()"
    )
    assert "<p>got 200" in (await renderer.render(site.page(script=login))).html
    await renderer.render(site.page(headers={"Accept-CH": "Device-Memory, DPR"}))
    site.requests.clear()
    await renderer.render(site.page(script="fetch('/private')"))
    assert len(site.requests) >= 2
    assert not any({"authorization", "device-memory", "dpr"} & {n.lower() for n in r.headers} for r in site.requests)


async def test_emulation_and_cookies_belong_to_one_render(renderer, site):
    facts = "innerWidth, navigator.language, (1.5).toLocaleString(), new Date(0).getHours(), document.cookie"
    url = site.page(head="<meta name=viewport content='width=device-width'>", script=f"show([{facts}].join('|'))")
    abroad = {"locale": "de-DE", "timezone": "Asia/Tokyo", "cookies": [{"name": "tier", "value": "gold"}]}
    assert "<p>390|de-DE|1,5|9|tier=gold</p>" in (await renderer.render(url, device="mobile", config=abroad)).html
    assert site.requests[-1].headers["accept-language"].startswith("de-DE,de")
    assert "<p>1920|en-US|1.5|0|</p>" in (await renderer.render(url)).html


async def test_two_renderers_with_different_configs_run_side_by_side(renderer, site):
    url = site.page(script="show(Intl.DateTimeFormat().resolvedOptions().timeZone)")
    async with Renderer(SETTINGS | {"timezone": "Europe/Paris"}) as other:
        first, second = await asyncio.gather(renderer.render(url), other.render(url))
    assert ("<p>UTC" in first.html, "<p>Europe/Paris" in second.html) == (True, True)


async def test_the_origin_sees_a_cacheable_bundle_once_across_tabs_browsers_and_restarts(site, tmp_path):
    site.add("/app.js", "document.body.append('version ' + 1, ' é')", headers=CACHEABLE, delay=0.2)
    site.add("/app.css", "p { color: red }", headers=CACHEABLE)
    url = site.page("<link rel=stylesheet href=/app.css><script src=/app.js></script>")
    for _ in range(2):
        settings = {"resource_cache": {"dir": str(tmp_path)}, "browser_expiration_threshold": 3}
        async with Renderer(SETTINGS | settings) as renderer:
            snapshots = await asyncio.gather(*(renderer.render(url) for _ in range(8)))
        assert all("version 1 é" in snapshot.html for snapshot in snapshots)
    assert (len(site.hits("/app.js")), len(site.hits("/app.css"))) == (1, 1)


@pytest.mark.parametrize(
    ("headers", "settings"),
    [
        ({"Cache-Control": "no-store, max-age=60"}, {}),
        ({"Cache-Control": "no-cache, max-age=60"}, {}),
        ({}, {}),
        ({"Cache-Control": "max-age=60", "Age": "61"}, {}),
        ({"Expires": "Thu, 01 Jan 2015 00:00:00 GMT"}, {}),
        (CACHEABLE | {"Vary": "User-Agent"}, {}),
        (CACHEABLE | {"Set-Cookie": "a=1"}, {}),
        ({"Cache-Control": "private, max-age=60"}, {"allow_private": False}),
        (CACHEABLE, {"max_entry_bytes": 10}),
        (CACHEABLE, {"max_ttl_ms": 1}),
    ],
)
async def test_what_http_or_the_limits_forbid_is_not_shared(site, tmp_path, headers, settings):
    url = site.page("<script src=/app.js></script>")
    async with Renderer(
        SETTINGS | {"incognito_pages": True, "resource_cache": {"dir": str(tmp_path), **settings}}
    ) as r:
        for version in (1, 2):
            bundle(site, version, headers)
            assert f"version {version}" in (await r.render(url)).html


async def test_a_bundle_that_was_cut_short_is_not_kept(renderer, site):
    async def cut(request):
        response = web.StreamResponse(headers=CACHEABLE | {"Content-Type": "text/javascript", "Content-Length": "999"})
        await response.prepare(request)
        await response.write(b"document.body.append('half');")
        await asyncio.sleep(0.1)
        request.transport.close()
        return response

    url, fresh = site.page("<script src=/app.js></script>"), {"incognito_pages": True}
    site.add("/app.js", cut)
    assert (await renderer.render(url, config=fresh)).status == 504
    bundle(site, 1)
    assert "version 1" in (await renderer.render(url, config=fresh)).html


async def test_a_deploy_shows_in_a_forced_render_and_in_every_tab_after_it(renderer, site):
    url = site.page("<script src=/app.js></script>")
    bundle(site, 1)
    before = await asyncio.gather(*(renderer.render(url) for _ in range(3)))
    bundle(site, 2)
    assert "version 1" in (await renderer.render(url)).html
    forced = await renderer.render(url, force=True)
    assert "version 2" in forced.html
    assert forced.bundles.keys() == before[0].bundles.keys() == {f"{site.url}/app.js"}
    assert forced.bundles != before[0].bundles
    assert all("version 2" in each.html for each in await asyncio.gather(*(renderer.render(url) for _ in range(3))))


async def test_a_deploy_shows_when_the_document_has_changed(renderer, site):
    for version in (1, 2, 3):
        bundle(site, version)
        url = site.page("<script src=/app.js></script>", path="/", headers={"ETag": f'"{version}"'})
        assert f"version {version}" in (await renderer.render(url)).html


async def test_the_cache_stays_within_its_size_and_an_unwritable_one_only_costs_downloads(site, tmp_path):
    scripts = "".join(
        f"<script src={site.add(f'/{n}.js', f'//{n}' + 'x' * 30_000, headers=CACHEABLE)}></script>" for n in range(12)
    )
    (tmp_path / "file").touch()
    for folder in (tmp_path / "cache", tmp_path / "file"):
        async with Renderer(
            SETTINGS | {"resource_cache": {"dir": str(folder), "max_total_bytes": 150_000}}
        ) as renderer:
            assert "<p>ran" in (await renderer.render(site.page(scripts, script="show('ran')"), force=True)).html
            await renderer.render(site.page())
    assert 30_000 < sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file()) <= 200_000


@pytest.mark.parametrize("headers", [{"Cache-Control": "private, max-age=600"}, CACHEABLE | {"Vary": "Cookie"}])
async def test_a_script_made_for_one_visitor_reaches_no_other(renderer, site, headers):
    async def me(request):
        code = f"document.body.append('user [{request.cookies.get('user', '')}]')"
        return web.Response(text=code, content_type="text/javascript", headers=headers)

    site.add("/me.js", me)
    for user in ("first", "", "second", ""):
        url = site.page("<script src=/me.js></script>", headers={"Set-Cookie": f"user={user}"} if user else {})
        assert f"user [{user}]" in (await renderer.render(url)).html


async def test_a_script_that_sets_a_cookie_sets_it_every_time(renderer, site):
    site.add("/start.js", "", headers=CACHEABLE | {"Set-Cookie": "started=1"})
    url = site.page("<script src=/start.js></script>", script="show(document.cookie)")
    for _ in range(3):
        assert "<p>started=1" in (await renderer.render(url)).html
