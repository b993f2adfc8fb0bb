"""Faults of real renders, and the config that is suggested for them."""

import time

from aiohttp import web

from stillframe import Config, Renderer, merge_config
from stillframe.audit import audit, with_overrides
from tests.audit.pages import PIXELS
from tests.support.site import PROSE, SETTINGS
from tests.support.sockets import closed_port

GAP = "<div style='height: 1500px'></div>"
IN_VIEW = "new IntersectionObserver(([e]) => e.isIntersecting && !end.textContent && (end.textContent = 'Fine spade'))"
LAZY = f"{IN_VIEW}.observe(end)"
NO_SCROLL = {"scroll": {"enabled": False}}
WALL = "<div class=wall style='position: fixed; inset: 0; background: #000a'>Join the club</div>"

# name: markup, script, the config that causes the fault, findings, the fix, text that the fix adds or (with -) removes
FAULTS = {
    "late": (
        "", "setTimeout(() => show('Fine spade'), 1600)", {"settle": {"horizon_ms": 100}},
        {"missing-text"}, {"settle": {"horizon_ms": 5000}}, "Fine spade",
    ),
    "lazy": (f"{GAP}<p id=end></p>", LAZY, NO_SCROLL, {"missing-text"}, {"scroll": {"enabled": True}}, "Fine spade"),
    "removed": (
        "<h2 class=blurb>Fine spade</h2>", "", {"post_process": {"remove_selectors": [".ad", ".blurb"]}},
        {"missing-text", "missing-heading"}, {"post_process": {"remove_selectors": [".ad"]}}, "Fine spade",
    ),
    "blocked-and-lazy": (
        f"{GAP}<p id=end></p><script src=/widget.js></script>", "",
        {"block": {"url_patterns": ["widget", "ads"]}, **NO_SCROLL},
        {"missing-text"}, {"block": {"url_patterns": ["ads"]}, "scroll": {"enabled": True}}, "Fine spade",
    ),
    "wall": (
        WALL, "", {"post_process": {"remove_selectors": []}},
        {"overlay"}, {"post_process": {"remove_selectors": ["body > div.wall"]}}, "-Join the club",
    ),
    "styles": (
        "<style>p.note { opacity: 0 }</style><style id=rules></style><p class=note>Fine spade</p>",
        "rules.sheet.insertRule('p.note { opacity: 0.9 }')", {"post_process": {"inline_empty_style_sheets": False}},
        {"hidden-text"}, {"post_process": {"inline_empty_style_sheets": True}}, "opacity: 0.9",
    ),
    "image": (
        f"{GAP}<img id=end data-src=/a.svg width=60 height=40>",
        "new IntersectionObserver(([e]) => e.isIntersecting && (end.src = end.dataset.src)).observe(end)", NO_SCROLL,
        {"broken-image"}, {"post_process": {"resolve_lazy_images": True}}, ' src="/a.svg"',
    ),
    "job": (
        "<div id=quote></div>",
        """const key = Math.random(), ask = async () => await (await fetch(`/job?${key}`)).json()
          ? quote.innerHTML = '<b>Fine spade</b>' : setTimeout(ask, 600);
        ask()""",
        {"settle": {"horizon_ms": 5000}}, {"missing-text"},
        {"wait_for": [{"selector": "div#quote", "wait_for_selector": "div#quote > b", "timeout_ms": 4000,
                       "devices": ["desktop"]}]},
        "Fine spade",
    ),
    "huge": (
        f"<x-island props='{'heavy ' * 200_000}'>Spade</x-island>", "", {},
        {"too-large"}, {"post_process": {"remove_attributes": [{"selector": "x-island", "attributes": ["props"]}]}},
        "-heavy",
    ),
}  # fmt: skip


async def test_each_fault_is_found_and_the_smallest_scoped_fix_closes_it(site):
    asked = {}

    async def job(request):
        """Done only for a page that really pauses between its questions."""
        (times := asked.setdefault(request.query_string, [])).append(time.monotonic())
        return web.json_response(len(times) > 2 and min(times[-1] - times[-2], times[-2] - times[-3]) > 0.58)

    site.add("/job", job)
    site.add("/widget.js", LAZY)
    site.add("/a.svg", PIXELS)
    site.add("/api", status=500)
    urls = {
        name: site.page(PROSE + markup, script=script, path=f"/{name}/1")
        for name, (markup, script, *_) in FAULTS.items()
    }
    urls |= {
        "fine": site.page(PROSE, path="/lazy/2"),
        "degraded": site.page(PROSE, script="fetch('/api')"),
        "gone": f"{site.url}/gone",
    }
    overrides = [{"path_pattern": f"^/{name}/", "config": fault[2]} for name, fault in FAULTS.items()]
    config = merge_config(Config(), SETTINGS, {"overrides": overrides, "audit": {"watch_ms": 2_000}})
    report = await audit(urls.values(), config=config)
    pages = {name: next(page for page in report.pages if page.url == url) for name, url in urls.items()}

    async with Renderer(config) as before, Renderer(with_overrides(config, report.suggestion.overrides)) as after:
        for name, (*_, kinds, _, text) in FAULTS.items():
            has = [text.lstrip("-") in (await each.render(urls[name])).html for each in (before, after)]
            assert has == [text.startswith("-"), not text.startswith("-")], name
            assert (pages[name].kinds, pages[name].after_fix) == (kinds, []), name
    assert report.suggestion.outcome == "fixed"
    assert report.suggestion.overrides == [
        {"host": f"127.0.0.1:{site.port}", "path_pattern": f"^/{name}/", "config": FAULTS[name][4]}
        for name in sorted(FAULTS, key=lambda name: f"{name}/")
    ]
    # The second audit covers the whole scope, and no more.
    assert (pages["fine"].findings, pages["fine"].after_fix) == ([], [])
    assert (pages["degraded"].kinds, pages["degraded"].after_fix) == ({"degraded"}, None)
    assert pages["gone"].findings[0].examples == ["its status is 404"]
    assert (report.pages[0], report.pages[-1]) == (pages["removed"], pages["fine"])
    saving = pages["huge"].savings[0]
    assert (saving.what, saving.setting) == ("The props attribute of <x-island>", "post_process.remove_attributes")
    assert 1_200_000 <= saving.bytes < pages["huge"].size_bytes


async def test_a_fix_that_harms_another_page_in_its_scope_is_reported_as_failed(site):
    walled = site.page(PROSE + WALL, path="/shop/1")
    harmed = site.page(f"{PROSE}<div class=wall>Brick walls</div>", path="/shop/2")
    report = await audit([walled, harmed], config={**SETTINGS, "audit": {"watch_ms": 500}})
    assert report.suggestion.outcome == "failed"
    assert [[each.kind for each in page.after_fix] for page in report.pages] == [[], ["missing-text"]]


async def test_a_page_that_does_not_load_is_a_finding_and_stops_no_other(site):
    with closed_port() as port:
        urls = [
            site.page("<script src=/missing.js></script>"),
            site.page(PROSE, status=500),
            f"http://127.0.0.1:{port}/",
            site.add("/manual.pdf", b"%PDF-1.4"),
        ]
        pages = {page.url: page for page in (await audit(urls, config=SETTINGS)).pages}
    assert [pages[url].kinds for url in urls] == [{"unfinished"}, {"failed"}, {"failed"}, set()]
    assert "missing.js" in pages[urls[0]].findings[0].examples[0]
    assert "application/pdf" in pages[urls[3]].notes[0]
