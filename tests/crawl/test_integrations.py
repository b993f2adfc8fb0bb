import json
from datetime import date
from xml.etree import ElementTree

from stillframe.crawl import Integration, Redirects, Reply, Report, Seed, Sitemap, crawl, format_sitemap
from stillframe.crawl.integrations import sitemap
from tests.crawl.support import HTML, Pages, links, moved, paths, tree, typed, write

SITE = {"/": links("/z", "/a", "/new"), "/z": moved("/new", 302), "/a": moved("https://other.example/"), "/new": "New"}


def locs(file):
    return [element.text for element in ElementTree.parse(file).iterfind(".//{*}loc")]


def test_hooks_see_the_run_in_order_before_anything_is_written(out, tmp_path):
    class First(Integration):
        def setup(self, context):
            assert (context.mode, context.origin, context.out_dir) == ("static", "http://localhost", out)
            assert not context.pages
            context.emit_file("data/a.bin", b"\xff")

    class Second:
        async def teardown(self, context):
            assert not out.exists()
            seen = paths(context.pages), len(context.redirects), paths(context.skipped), context.files[0].filename
            context.emit_file("../seen.json", json.dumps([*seen, context.pages[2].html]))

    result = crawl(Pages(SITE), out, pages=["/", "/gone"], fail_on_error=False, integrations=[First(), Second()])
    assert json.loads((tmp_path / "seen.json").read_text()) == [
        ["/", "/a", "/new", "/z"],
        2,
        ["/gone"],
        "data/a.bin",
        "New",
    ]
    assert (out / "data/a.bin").read_bytes() == result.files[0].contents == b"\xff"


def test_redirect_rules_are_sorted_and_replace_the_stubs(out):
    crawl(Pages({"/": "Home"}), out, integrations=[Redirects()])
    assert list(tree(out)) == ["index.html"]
    crawl(Pages(SITE), out, integrations=[Redirects(force=True)])
    assert list(tree(out)) == ["_redirects", "index.html", "new/index.html"]
    assert (out / "_redirects").read_text() == "/a https://other.example/ 301!\n/z /new 302!\n"


def test_rules_are_merged_ahead_of_wildcards_and_those_that_a_page_has_replaced_go(out):
    write(out, {"_redirects": "/mine /new 301\n/z /de 302 Language=de\n/new /z 301\n# The rest\n/* /404.html 404"})
    for _ in range(2):
        crawl(Pages(SITE), out, integrations=[Redirects()])
        assert (out / "_redirects").read_text().splitlines() == [
            "/mine /new 301", "/z /de 302 Language=de", "/a https://other.example/ 301", "/z /new 302", "# The rest",
            "/* /404.html 404",
        ]  # fmt: skip


def test_rules_may_have_another_hosts_format(out):
    rules = Redirects(filename="map.conf", format=lambda records: ";".join(record.source for record in records))
    crawl(Pages(SITE), out, integrations=[rules])
    assert (out / "map.conf").read_text() == "/a;/z"


def test_the_sitemap_lists_what_a_search_engine_would_index(out):
    table = SITE | {
        "/meta": '<noscript><img src=x></noscript><meta content="follow, NOINDEX" name=Robots>',
        "/header": Reply(200, HTML | {"X-Robots-Tag": "googlebot: noindex"}),
        "/preview": '<meta name=robots content="max-image-preview: none"><p>robots noindex',
        "/feed.xml": typed("text/xml", b""),
        "/new?page=2": "Two",
        "/filtered": "",
        "/a&b.html": "",
    }
    integration = Sitemap(
        "https://shop.example/",
        trailing_slash=True,
        filter=lambda page: page.path != "/filtered",
        entry=lambda page: {"lastmod": date(2024, 3, 5), "priority": 7},
    )
    seeds = [*table, Seed("/missing", status=404)]
    crawl(Pages(table | {"/missing": Reply(404, HTML)}), out, pages=seeds, keep_query=True, integrations=[integration])
    assert locs(out / "sitemap.xml") == [
        f"https://shop.example/{path}" for path in ("", "a&b.html", "new/", "preview/")
    ]
    assert "<lastmod>2024-03-05</lastmod><priority>1.0</priority>" in (out / "sitemap.xml").read_text()


def test_entries_are_sorted_and_escaped():
    text = format_sitemap([{"loc": "/b"}, {"loc": "/a<'\">", "changefreq": "daily", "priority": -1}])
    assert text.index("<loc>/a&lt;&apos;&quot;&gt;</loc><changefreq>daily</changefreq><priority>0.0<") < text.index(
        "/b<"
    )


def test_a_large_sitemap_gets_an_index_and_a_partial_rebuild_keeps_the_other_entries(out, monkeypatch):
    monkeypatch.setattr(sitemap, "MOST_URLS", 2)
    options = {"integrations": [Sitemap("https://s.example")]}
    crawl(lambda request: links("/a", "/b"), out, **options)
    crawl(Pages({"/a": "<meta name=robots content=none>", "/c": ""}), out, only=["/a", "/c"], **options)
    assert locs(out / "sitemap.xml") == ["https://s.example/sitemap-1.xml", "https://s.example/sitemap-2.xml"]
    listed = locs(out / "sitemap-1.xml") + locs(out / "sitemap-2.xml")
    assert listed == ["https://s.example/", "https://s.example/b", "https://s.example/c"]


def test_the_report_tells_what_the_crawl_did(out, tmp_path):
    integrations = [Redirects(), Report("../report.json")]
    crawl(Pages(SITE | {"/new": links("/gone")}), out, fail_on_error=False, integrations=integrations)
    report = json.loads((tmp_path / "report.json").read_text())
    assert list(report) == ["generatedAt", "mode", "origin", "totals", "pages", "redirects", "skipped", "files"]
    assert report["totals"] | {"duration": 0} == {
        "pages": 4,
        "written": 2,
        "redirects": 2,
        "skipped": 1,
        "files": 1,
        "duration": 0,
    }
    assert report["pages"][3] | {"duration": 0} == {
        "path": "/z", "status": 302, "contentType": None, "duration": 0, "filename": "z/index.html", "written": False,
        "referrers": ["/"], "redirect": {"from": "/z", "to": "/new", "status": 302},
    }  # fmt: skip
    assert report["skipped"] == [
        {"path": "/gone", "error": "Prerendering /gone answered 404 (linked from /new)", "referrers": ["/new"]}
    ]
    assert report["files"] == ["_redirects"]
