"""The ground truth sees what the engine could miss, and what changes by itself is no finding."""

from urllib.parse import urlsplit

from aiohttp import web

from stillframe.audit import audit
from tests.audit.pages import PIXELS, restless_pages
from tests.corpus.build import built
from tests.support.looks import mount_app
from tests.support.site import PROSE, SETTINGS

WATCH_MS = 2_000
GAP = "<div style='height: 1500px'></div>"


async def test_carousels_clocks_random_picks_and_apps_give_no_finding(site):
    urls = list(restless_pages(site, WATCH_MS).values())
    urls += [mount_app(site, built("apps"), path) for path in ("/shop/product/12", "/components/plans")]
    urls.append(site.page(f"<h1>Plan</h1><div style='position: fixed; inset: 0; background: white'>{PROSE}</div>"))
    report = await audit(urls, config={**SETTINGS, "audit": {"watch_ms": WATCH_MS}})
    assert {page.url: page.findings for page in report.pages if page.findings} == {}
    assert all(page.paint.shared for page in report.pages)
    assert report.suggestion is None


def with_snapshot(site, name, live, script, served):
    async def answer(request):
        body = served if "Googlebot" in request.headers["User-Agent"] else f"{live}<script>{script}</script>"
        return web.Response(text=f"<!doctype html><title>Shop</title>{PROSE}{body}", content_type="text/html")

    return site.add(f"/{name}", answer)


async def test_what_only_a_thorough_visitor_sees_is_missed_in_a_snapshot(site):
    site.add("/a.svg", PIXELS)
    watch = "new IntersectionObserver(([e]) => {{ {} }}).observe(end)".format
    appear = watch("if (e.isIntersecting) end.textContent = 'Fine spade'")
    pages = {
        "only-in-view": (f"{GAP}<p id=end></p>{GAP}", watch("end.textContent = e.isIntersecting ? 'Fine spade' : ''")),
        "inner-pane": (f"<div style='height: 700px; overflow: auto'>{GAP}<p id=end>-</p></div>", appear),
        "grows-late": (
            "<p id=end hidden style='margin-top: 1500px'>-</p>", f"{appear}; setTimeout(() => end.hidden = false, 500)",
        ),
        "after-an-image": ("<p id=end></p><img src=/a.svg onload=\"end.textContent = 'Fine spade'\" hidden>", ""),
        "patched": (
            "<form><input name=childNodes><input name=id>Fine spade</form>",
            "JSON.stringify = Array.prototype.map = window.getComputedStyle = null",
        ),
        "random-block": ("<ul id=end></ul>", "end.innerHTML = `<li>Fine spade ${crypto.randomUUID()}`"),
        "beside-a-clock": (
            "<p id=clock></p><p id=end></p>",
            "setInterval(() => { clock.textContent = Date.now(); end.textContent = 'Fine spade' }, 100)",
        ),
    }  # fmt: skip
    urls = [with_snapshot(site, name, *page, "") for name, page in pages.items()]
    config = {**SETTINGS, "audit": {"watch_ms": 1_000}}
    report = await audit(urls, config=config, served_by=site.url)
    found = {
        urlsplit(page.url).path[1:]: [(each.kind, each.examples[0][:10]) for each in page.findings]
        for page in report.pages
    }
    assert found == {name: [("missing-text", "Fine spade")] for name in pages}


async def test_only_the_beginning_of_an_endless_feed_is_expected(site):
    script = """let n = 0;
      const more = () => feed.insertAdjacentHTML('beforeend', `<p style="height: 600px">Story ${++n}</p>`);
      new IntersectionObserver(([e], self) => {
        if (e.isIntersecting) { more(); self.disconnect(); self.observe(end) }
      }).observe(end);"""
    url = site.page(f"{PROSE}<div id=feed></div><p id=end>Loading…</p>", script=script)
    [page] = (await audit(url, config={**SETTINGS, "audit": {"watch_ms": 500}})).pages
    assert (page.findings, page.notes) == ([], ["The page grows without end, so only its beginning was compared."])
