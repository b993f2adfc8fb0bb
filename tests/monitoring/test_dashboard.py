"""The dashboard in a real browser, beside a real service."""

import re

from playwright.async_api import expect

from tests.fleet.support import urlset
from tests.monitoring.support import GOOGLEBOT, GPTBOT, about, when
from tests.support.service import Service, eventually
from tests.support.site import PROSE

SETTINGS = {"store": {"max_attempts": 1, "host_rate": 0}, "post_process": {"strip_scripts": False}}
SCREENS = ("/", "/ui/pages", "/ui/sitemaps", "/ui/queue", "/ui/workers")
VIEWS = ("snapshot", "source", "markdown", "render", "visits", "audit")
MARKUP = """"'></textarea></title><b id=planted>bold</b>"""

expect.set_options(timeout=60_000)


def press(page, name):
    return page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    return page.get_by_role("link", name=name, exact=True).click()


async def test_an_empty_service_says_how_to_connect_and_then_shows_an_outage_behind_stale_copies(tmp_path, page, site):
    async with Service(tmp_path, settings={"cache": {"ttl_s": 0.2}}) as service:
        await page.goto(service.control_url)
        await expect(page.get_by_role("main")).to_contain_text("app.add_middleware(ASGIMiddleware")

        await service.get(url := site.page(PROSE, path="/shop"), headers=GOOGLEBOT)
        await when(service, "/api/activity", lambda activity: activity["total"]["renders"])
        await page.reload()
        assert await page.get_by_role("alert").count() == 0
        assert "Connect a site" not in await page.inner_text("main")

        site.add("/shop", "Down", status=503)

        async def hidden():
            assert (await service.get(url, headers=GPTBOT)).status == 200
            return ((await service.control("GET", "/api/activity")).json()["alarm"] or {}).get("hidden")

        await eventually(hidden)
        await follow(page, "Hour")
        await expect(page.get_by_role("alert")).to_contain_text(re.compile("stale copies are hiding it.*5xx", re.S))
        legends = " ".join(await page.locator(".legend").all_inner_texts())
        for entry in "Miss 1", "Stale, refresh failing", "Search 1", "AI", "Median", "Origin answered 5xx":
            assert entry in legends
        await page.locator("#failures a").first.click()
        await expect(page.get_by_role("alert")).to_contain_text("so bots get the copy below")


async def test_a_page_is_tried_by_keyboard_looked_at_refreshed_and_purged(service, page, site):
    site.add("/look.css", "h1 { color: rgb(0, 128, 0) }")
    site.add("/stock.json", "7")
    script = "fetch('/stock.json').then((r) => r.text()).then((n) => show(n + ' left')); console.error('A complaint')"
    url = site.page(f"<h1>First</h1>{PROSE}", head="<link rel=stylesheet href=look.css>", script=script, path="/shirt")

    await page.goto(service.control_url)
    for _ in range(8):
        await page.keyboard.press("Tab")
    await page.keyboard.type(url)
    await page.keyboard.press("Enter")
    snapshot = page.frame_locator("iframe")
    await expect(snapshot.locator("body")).to_contain_text("7 left")
    await expect(snapshot.locator("h1")).to_have_css("color", "rgb(0, 128, 0)")

    await service.get(url, headers=GOOGLEBOT)
    await when(service, about(url), lambda detail: detail["visits"])
    shown = {"Source": "<p>7 left</p>", "Markdown": "# First", "Explanation": "A complaint", "Visits": "Googlebot/2.1"}
    for view, text in shown.items():
        await follow(page, view)
        await expect(page.get_by_role("main")).to_contain_text(text)

    site.page(f"<h1>Second</h1>{PROSE}", path="/shirt")
    await press(page, "Refresh")
    await expect(snapshot.locator("h1")).to_have_text("Second")

    await press(page, "Purge")
    await expect(page.get_by_role("status")).to_contain_text("Purged")
    assert (await service.control("GET", about(url))).status == 404

    await page.get_by_label("URL to try").fill("http://elsewhere.invalid/")
    await press(page, "Render")
    await expect(page.get_by_role("alert")).to_contain_text("--allow")


async def test_the_audit_button_reports_what_bots_miss(service, page, site):
    await service.get(url := site.page(PROSE, head="<meta name=robots content=noindex>"))
    await page.goto(service.control_url + about(url, "/ui/page"))
    await press(page, "Audit")
    await expect(page.get_by_role("main")).to_contain_text("Search engines will not list this address", timeout=150_000)


async def test_pages_are_searched_filtered_and_leafed_through(service, page, site):
    good, other = site.page(PROSE, path="/find-good"), site.page(PROSE, path="/find-other")
    gone = site.page(PROSE, path="/find-gone", status=404)
    other = other.replace("127.0.0.1", "localhost")
    for url in good, gone, other:
        await service.get(url)
    rows = page.locator("tbody a")

    await page.goto(f"{service.control_url}/ui/pages?search=FIND-&limit=2")
    await expect(rows).to_have_text([gone, good])
    await follow(page, "Next")
    await expect(rows).to_have_text([other])
    for name, value, expected in (
        ("host", "localhost", [other]),
        ("status", "404", [gone]),
        ("verdict", "indexable", [good, other]),
        ("health", "complete", [gone, good, other]),
    ):
        await page.goto(f"{service.control_url}/ui/pages?search=find-")
        await page.select_option(f"[name={name}]", value)
        await press(page, "Filter")
        await page.wait_for_url(f"**{name}={value}**")
        await expect(rows).to_have_text(expected)


async def test_a_sitemap_is_added_while_paused_and_its_failed_page_is_retried(service, page, site):
    broken = site.add("/broken", "Down", status=500)
    sitemap = site.add("/sitemap.xml", urlset(broken))

    await page.goto(f"{service.control_url}/ui/queue")
    await press(page, "Pause")
    await expect(page.get_by_role("status")).to_contain_text("Paused")
    await follow(page, "Sitemaps")
    await page.get_by_label("A sitemap").fill(sitemap)
    await press(page, "Add")
    await expect(page.get_by_role("row").last).to_contain_text("1 URLs on desktop and mobile")
    await follow(page, "Queue")
    await expect(page.locator(".figures > div", has_text="New")).to_contain_text("2")
    assert not site.hits("/broken")

    await press(page, "Resume")
    await when(service, "/api/queue", lambda queue: queue["gave_up"] == 2)
    await page.reload()
    await expect(page.get_by_role("row").last).to_contain_text("answered 500")
    site.page(PROSE, path="/broken")
    await page.get_by_role("button", name="Retry", exact=True).first.click()
    await expect(page.locator("tbody tr")).to_have_count(1)
    await press(page, "Retry all")
    await when(service, about(broken), lambda detail: detail["page"] and detail["page"]["status"] == 200)

    await follow(page, "Workers")
    await expect(page.get_by_role("row").last).to_contain_text("In a server")
    await follow(page, "Sitemaps")
    await press(page, "Render all")
    await expect(page.get_by_role("status")).to_contain_text("queued")
    await page.get_by_text("Remove", exact=True).click()
    await press(page, "Confirm")
    await expect(page.get_by_role("main")).to_contain_text("No sitemap yet")


async def test_markup_stays_text_and_every_screen_fits_a_phone_without_outside_files(service, page, site):
    script = f"document.title = {MARKUP!r}; console.error(document.title)"
    path = site.page(PROSE, script=script.replace("</", "<\\/"))
    await service.get(f"{path}?q=%22%3E&`{'long' * 60}", headers={"User-Agent": f"Googlebot {MARKUP}"})
    url = f"{path}?`{'long' * 60}&q=%22%3E"
    await when(service, about(url), lambda detail: detail["visits"])
    await service.control("POST", "/api/sitemaps", json={"name": MARKUP, "urls": []})
    await page.set_viewport_size({"width": 360, "height": 700})
    asked = []
    page.on("request", lambda request: asked.append(request.url))

    showing = [about(url, "/ui/page", view=view) for view in VIEWS]
    showing += ["/ui/pages", "/ui/sitemaps", about(MARKUP, "/ui/page"), f"/ui/pages?host={MARKUP}&search={MARKUP}"]
    for target in *SCREENS, *showing:
        await page.goto(service.control_url + target)
        assert await page.locator("#planted").count() == 0, target
        assert target not in showing or "<b id=planted>" in await page.inner_text("main"), target
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, target
    assert all(each.startswith((service.control_url, "data:")) for each in asked)
    await service.control("POST", "/api/sitemaps/remove", json={"name": MARKUP})


async def test_neither_a_snapshot_nor_another_site_can_act(service, page, site):
    control = service.control_url
    form = f"<form method=post action={control}/ui/do/pause><button>Send</button></form>"
    parts = f"<img src={control}/api/queue?img><link rel=stylesheet href={control}/api/queue?css>"
    parts += f"<iframe src={control}/ui/workers></iframe><a target=_self href={control}/api/workers>Go</a>"
    script = "if (origin === 'null') document.body.replaceChildren('It ran')"
    url = site.page(parts + form + PROSE, script=script)
    assert "<form" in (await service.get(url)).text
    await page.goto(control)  # The browser now sends the token by itself.
    await eventually(lambda: service.events("request")[-1]["path"] == "/")
    seen = len(service.events("request"))

    await page.goto(control + about(url, "/ui/page"))
    snapshot = page.frame_locator("iframe").first
    await snapshot.get_by_role("button", name="Send").click()
    await expect(snapshot.locator("body")).to_contain_text("parcels")
    await snapshot.get_by_role("link", name="Go").click()
    await page.goto(f"{control}/ui/queue")
    await eventually(lambda: service.events("request")[-1]["path"] == "/ui/queue")
    assert {line["path"] for line in service.events("request")[seen:]} == {"/ui/page", "/ui/queue"}

    for elsewhere in site.page(form + parts), f"{service.url}/{url}":
        await page.goto(elsewhere)
        async with page.expect_response(f"{control}/ui/do/pause") as answered:
            await press(page, "Send")
        assert (await answered.value).status == 403
    assert not (await service.control("GET", "/api/queue")).json()["paused"]
