"""The optional passes, and the proof that they leave real apps looking the same."""

import json
import random
import re

import pytest

from tests.corpus.build import built
from tests.support.looks import differences, mount_app, visit
from tests.support.site import PROSE


async def processed(renderer, url, block=None, **post_process):
    return (await renderer.render(url, config={"post_process": post_process, "block": block or {}})).html


def style_of(html):
    return re.search(r"<style>(.*?)</style>", html, re.DOTALL)[1]


@pytest.fixture(scope="module")
def apps():
    return built("apps")


def app_page(site, apps, kind):
    """The app's first page, with its linked sheets inline, where minifying and pruning reach them."""
    path = next(case["path"] for case in json.loads((apps / "cases.json").read_text()) if case["kind"] == kind)
    url = mount_app(site, apps, path)

    def inline(link):
        href = re.search(r'href="([^"]+)"', link[0])[1]
        return f"<style>{(apps / kind / href.removeprefix(f'/{kind}/')).read_text()}</style>"

    shell = re.sub(r'<link[^>]*rel="stylesheet"[^>]*>', inline, (apps / kind / "index.html").read_text())
    site.add(path, shell)
    return url


def in_styles(pattern, replacement):
    def damage(html):
        return re.sub(r"(?s)<style.*?</style>", lambda style: re.sub(pattern, replacement, style[0]), html)

    return damage


# Each pass, with the kind of damage that a faulty one would do.
PASSES = {
    "flatten": ({}, in_styles(r"\[data-sf~=|padding", r"x\g<0>")),
    "minify": ({"minify_inline_css": True}, in_styles(r"(?<![\w-])color:[^;}]*", "")),
    "prune": ({"prune_unmatched_css": True}, in_styles(r"[^{};>]*\{[^{}]*display[^{}]*\}", "")),
}


@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize("kind", ["shop", "docs", "api", "components"])
async def test_real_apps_look_the_same(renderer, site, apps, kind, name):
    options, damage = PASSES[name]
    original = await visit(renderer, app_page(site, apps, kind), **options)
    assert len(original.survey["marks"]) > 50

    broken = damage(original.html)
    assert broken != original.html
    assert await differences(renderer, site, original, broken), "the comparison missed deliberate damage"
    assert await differences(renderer, site, original) == []


async def test_the_comparison_notices_lost_svg_geometry(renderer, site, apps):
    original = await visit(renderer, app_page(site, apps, "components"))
    broken = original.html.replace(":not(svg,svg *,", ":not(")
    assert broken != original.html
    assert await differences(renderer, site, original, broken)


async def test_minifying_keeps_strings_imports_and_shorthands(renderer, site):
    site.add("/a.css", "p { order: 1 }")
    css = """@import url(/a.css);   /* A comment long enough to be worth dropping, with a { and a ; in it. */
      p::after   {   content: "a;  } b:c";   -ms-overflow-style: none   }
      p { --ink: red; background: var(--ink); background-size: cover }"""
    original = await visit(renderer, site.page("<p>Text</p>", head=f"<style>{css}</style>"), minify_inline_css=True)
    assert "comment" not in original.html
    assert "-ms-overflow" not in original.html
    assert await differences(renderer, site, original) == []


@pytest.mark.parametrize("css", ["p{order:1}", "@-moz-document url-prefix() { p { order: 1 } }"])
async def test_minifying_neither_grows_nor_empties_a_sheet(renderer, site, css):
    url = site.page(PROSE, head=f"<style>{css}</style>")
    assert style_of(await processed(renderer, url, minify_inline_css=True)) == css


PRUNED_PAGE = """<div class="card md:flex 2x" id=main data-state="Open" style="display: block"><p>a</p><b>b</b></div>
  <details><summary>s</summary></details><svg viewBox="0 0 1 1"><linearGradient/></svg>
  <template><i class=stamped></i></template><div class=page><noscript><u class=fallback></u></noscript></div>"""
LIVE = [
    *(".card:hover", ".card::before", ".card:not(.card)", ".gone, .card", "#main > p + b", "p:nth-child(9) ~ b"),
    *(r".md\:flex", r".\32 x", '[style*="display: block"]', '[data-state="open" i]', "[DATA-STATE]", ":root > body"),
    *("details[open] summary", "linearGradient", '[viewBox="0 0 1 1"]', ".stamped", ".page .fallback"),
    *(":is(.gone, .card) p", "::selection", "svg|a", ".card >", "DIV.card"),
]
DEAD = [
    *(".gone", ".gone:hover", ".CARD", "#gone", "table", ".card .page", "b + p", "body > p", ".card.page"),
    *('[data-state="shut"]', '[title="a: b, .card"]', ".gone, .lost", r".md\:grid", ".card .fallback"),
]


async def test_pruning_drops_exactly_the_rules_that_cannot_match(renderer, site):
    css = "".join(f"{selector}{{order:1}}" for selector in LIVE + DEAD)
    html = await processed(renderer, site.page(PRUNED_PAGE, head=f"<style>{css}</style>"), prune_unmatched_css=True)
    assert style_of(html).split("{order:1}")[:-1] == LIVE
    assert "<noscript><u class=fallback></u></noscript>" in html


async def test_pruning_keeps_grouping_rules_keyframes_and_fonts(renderer, site):
    kept = "@keyframes a{from{order:1}}@font-face{font-family:a}@layer x,y;.gone{:not(&){order:1}}"
    css = f"{kept}@layer a{{@media print{{.gone{{order:1}}}}}}.card{{order:1;.gone{{order:2}}>p{{order:3}}}}"
    html = await processed(renderer, site.page(PRUNED_PAGE, head=f"<style>{css}</style>"), prune_unmatched_css=True)
    assert style_of(html) == kept + "@layer a{@media print{}}.card{order:1;>p{order:3}}"


async def test_pruning_follows_quirks_mode(renderer, site):
    url = site.add("/", "<style>.CARD{order:1}.gone{order:1}</style><p class=Card>Text")
    assert style_of(await processed(renderer, url, prune_unmatched_css=True)) == ".CARD{order:1}"


async def test_pruning_agrees_with_the_browser_on_random_selectors(renderer, site):
    chance = random.Random(1)
    tags = ["div", "span", "section"]

    def tree(depth):
        tag = chance.choice(tags)
        inner = "".join(tree(depth - 1) for _ in range(chance.randint(1, 4))) if depth else "x"
        classes = f"c{chance.randrange(60)} k{chance.randrange(4)}"
        return f"<{tag} class='{classes}' data-n={chance.randrange(30)}>{inner}</{tag}>"

    def compound():
        names = [f".c{chance.randrange(70)}", f".k{chance.randrange(4)}", f"[data-n='{chance.randrange(35)}']"]
        return chance.choice(["", "", *tags]) + "".join(chance.sample(names, chance.randint(0, 2))) or "*"

    def selector():
        return compound() + "".join(chance.choice(" >+~") + compound() for _ in range(chance.randint(0, 3)))

    selectors = [selector() for _ in range(2000)]
    css = "".join(f"{selector}{{order:1}}" for selector in selectors)
    url = site.page(tree(5) + tree(5), head=f"<style>{css}</style>")
    async with renderer.open(url, config={"post_process": {"prune_unmatched_css": True}}) as page:
        html = (await page.snapshot()).html
    site.add("/pruned", html)
    async with renderer.open(site.url + "/pruned") as page:
        expected = await page.evaluate(f"{json.dumps(selectors)}.filter((text) => document.querySelector(text))")
    assert 200 < len(expected) < 1800
    assert style_of(html).split("{order:1}")[:-1] == expected


async def test_selectors_are_removed_before_attributes_and_bad_ones_are_skipped(renderer, site):
    body = "<p data-ad=1>Advert</p><x-island PROPS=1 data-aue-a=1 data-aue-b=1 data-auth=1 class=a>Text</x-island>"
    rules = [
        {"selector": "x-island:::", "attributes": ["class"]},
        {"selector": "*", "attributes": ["Props", "data-aue-*", "data-ad", "*"]},
    ]
    html = await processed(renderer, site.page(body), remove_selectors=["[[", "[data-ad]"], remove_attributes=rules)
    assert '<body><x-island data-auth="1" class="a">Text</x-island></body>' in html


@pytest.mark.parametrize(
    ("attributes", "source"),
    [
        ("data-src=/a.jpg", "/a.jpg"),
        ("src=data:, data-lazy=true data-original=/a.jpg", "/a.jpg"),
        ("src=/img/placeholder.svg data-srcset='/w_1,h_1/a.jpg 1x, /b.jpg 2x'", "/w_1,h_1/a.jpg"),
        ("src=/blanket.jpg data-src=/a.jpg", "/blanket.jpg"),
        ("src=/blank.gif", "/blank.gif"),
    ],
)
async def test_lazy_images_get_their_real_source(renderer, site, attributes, source):
    assert f' src="{source}"' in await processed(
        renderer, site.page(f"<img {attributes}>Text"), resolve_lazy_images=True
    )


async def test_blocked_resources_are_dropped_but_links_to_them_stay(renderer, site):
    body = """<img src=ads/a.png><iframe src=/ads/b></iframe><link rel=stylesheet href=/ads/c.css><img src=/d.png>
      <noscript><img src=/ads/e.png><p>Off</p></noscript><a href=/ads/about>About</a>"""
    rules = [{"selector": "iframe", "attributes": ["src"]}]
    block = {"url_patterns": ["/ads/"]}
    html = await processed(renderer, site.page(body), block, strip_blocked_resources=True, remove_attributes=rules)
    assert re.findall(r'(?:src|href)="([^"]+)"', html) == ["/d.png", "/ads/about"]
    assert "<iframe" not in html
    assert "<noscript><p>Off</p></noscript>" in html


async def test_cssom_rules_can_be_left_out(renderer, site):
    url = site.page("Text", head="<style></style>", script="document.styleSheets[0].insertRule('p { order: 1 }')")
    assert style_of(await processed(renderer, url, inline_empty_style_sheets=False)) == ""
