"""Statuses, redirects and replies that are not pages."""

import pytest
from aiohttp import web

from stillframe import Renderer
from stillframe.errors import RenderError
from tests.support.site import PROSE, SETTINGS

FOLLOW = {"navigation": {"follow_redirects": True}}


def meta(name, content):
    return f'<meta name="{name}" content="{content}">'


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_is_relayed_with_an_absolute_location_or_followed(renderer, site, status):
    target = site.page("<h1>New</h1>", path="/new/place")
    url = site.add("/new/old", status=status, headers={"Location": "place"})
    relayed = await renderer.render(url)
    assert (relayed.status, relayed.redirect, relayed.html, site.hits("/new/place")) == (status, target, "", [])
    followed = await renderer.render(url, config=FOLLOW)
    assert (followed.status, followed.final_url, "<h1>New" in followed.html) == (200, target, True)


async def test_a_redirect_off_the_list_is_never_followed(site, other_site):
    elsewhere = other_site.page("secret")
    urls = site.add("/out", status=302, headers={"Location": elsewhere}), site.page(script=f"location = '{elsewhere}'")
    async with Renderer(SETTINGS | FOLLOW | {"allow": ["127.0.0.1"]}, trust_urls=False) as renderer:
        assert [(await renderer.render(url)).redirect for url in urls] == [elsewhere, elsewhere]
    assert other_site.requests == []


async def test_a_followed_redirect_loop_is_an_error(renderer, site):
    site.add("/b", status=302, headers={"Location": "/c"})
    site.add("/c", status=302, headers={"Location": "/b"})
    with pytest.raises(RenderError, match=r"loop|REDIRECTS"):
        await renderer.render(site.url + "/b", config=FOLLOW)


@pytest.mark.parametrize("how", ["header", "script"])
async def test_a_page_that_sets_a_cookie_and_loads_itself_again_is_rendered(renderer, site, how):
    async def gate(request):
        if request.cookies:
            return web.Response(text="<h1>Inside</h1>", content_type="text/html")
        if how == "header":
            return web.Response(status=302, headers={"Location": "/gate", "Set-Cookie": "seen=1"})
        return web.Response(
            text="<script>document.cookie = 'seen=1'; location.reload()</script>", content_type="text/html"
        )

    snapshot = await renderer.render(site.add("/gate", gate))
    assert (snapshot.status, "Inside" in snapshot.html) == (200, True)


async def test_a_script_redirect_is_relayed_or_followed(renderer, site):
    target = site.page(script="setTimeout(() => show('landed'), 900)")
    url = site.page(script=f"setTimeout(() => location.assign('{target}'), 50)")
    relayed, followed = await renderer.render(url), await renderer.render(url, config=FOLLOW)
    assert (relayed.status, relayed.redirect) == (302, target)
    assert (followed.status, followed.final_url, "<p>landed" in followed.html) == (200, target, True)


async def test_a_download_that_the_page_starts_is_no_redirect(renderer, site):
    site.add("/tool.zip", b"PK")
    snapshot = await renderer.render(site.page(script="location = '/tool.zip'; setTimeout(() => show('thanks'), 500)"))
    assert (snapshot.status, "<p>thanks" in snapshot.html) == (200, True)


@pytest.mark.parametrize("status", [204, 401, 403, 404, 410, 429, 500, 503])
@pytest.mark.parametrize("body", ["", "<h1>Sorry</h1>"])
async def test_the_status_of_the_document_is_kept(renderer, site, status, body):
    snapshot = await renderer.render(
        site.add("/", body, status=status, headers={"WWW-Authenticate": 'Basic realm="a"'})
    )
    assert (snapshot.status, snapshot.verdict.reason) == (status, "http-error")


async def test_what_is_not_a_page_is_relayed_as_it_is(renderer, site):
    for path, body in (("/feed.json", b'{"a": "<b>"}'), ("/doc.pdf", bytes(range(256)) * 9000)):
        snapshot = await renderer.render(site.add(path, body))
        assert (snapshot.status, snapshot.body, snapshot.html) == (200, body, "")
        assert snapshot.content_type.endswith(path.partition(".")[2])


async def test_metas_cannot_set_reserved_or_broken_headers_or_a_senseless_status(renderer, site):
    headers = ["X-Tier: gold", "Set-Cookie: a=1", "Cache-Control: public", "Content-Length: 1", "X-A: b&#10;X-B: c"]
    headers += ["Cloudflare-CDN-Cache-Control: max-age=9", "Edge-Control: max-age=9"]
    head = "".join(meta("prerender-header", each) for each in headers)
    for status in ("abc", "99", "304", "301"):
        snapshot = await renderer.render(site.page(PROSE, head=head + meta("prerender-status-code", status)))
        assert (snapshot.status, snapshot.headers) == (200, {"x-tier": "gold"})


async def test_rendertrons_status_meta_overrides_only_a_200(renderer, site):
    head = meta("render:status_code", 410)
    assert (await renderer.render(site.page(PROSE, head=head))).status == 410
    assert (await renderer.render(site.page(PROSE, head=head, status=404))).status == 404
