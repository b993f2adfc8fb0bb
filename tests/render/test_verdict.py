import pytest

from stillframe import Config, merge_config
from stillframe.render.verdict import judge


def canonical(href):
    return {"head": f'<link rel="canonical" href="{href}">'}


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        ({}, None),
        ({"status": 404}, "http-error"),
        ({"head": "<meta name=prerender-status-code content=410>"}, "http-error"),
        ({"status": 301, "headers": {"Location": "/b"}}, "redirect"),
        ({"head": "<meta name=ROBOTS content='follow, NoIndex'>"}, "noindex"),
        ({"head": "<meta name=googlebot content=none>"}, "noindex"),
        ({"head": "<meta name=robots content='max-image-preview: none, noimageindex'>"}, None),
        (
            {"script": "setTimeout(() => document.head.innerHTML += '<meta name=robots content=noindex>', 900)"},
            "noindex",
        ),
        ({"headers": {"X-Robots-Tag": "noindex"}}, "noindex"),
        ({"headers": {"X-Robots-Tag": "googlebot: nofollow, noindex"}}, "noindex"),
        ({"headers": {"X-Robots-Tag": "otherbot: nofollow, noindex"}}, None),
        ({"headers": {"X-Robots-Tag": "unavailable_after: 25 Jun 2090 15:00:00 PST, noindex"}}, "noindex"),
        (canonical("/a"), None),
        (canonical("/a?variant=1#top"), None),
        (canonical("http://"), None),
        (canonical("/b"), "canonical-mismatch"),
        (canonical("/a/"), "canonical-mismatch"),
        ({"headers": {"Link": '</s.css>; rel=preload, </b>; rel="canonical"'}}, "canonical-mismatch"),
        ({"head": "<base href='/shop/'><link rel=canonical href=a>"}, "canonical-mismatch"),
    ],
)
async def test_the_verdict_and_its_reason(renderer, site, page, reason):
    verdict = (await renderer.render(site.page("text", path="/a", **page))).verdict
    assert (verdict.indexable, verdict.reason, verdict.detail is None) == (reason is None, reason, reason is None)


@pytest.mark.parametrize(
    ("href", "settings", "reason"),
    [
        ("/s?q=a+b&n=1", {}, None),
        ("/s?n=1&q=a%20b", {"canonical": {"strict": True}}, None),
        ("/s?q=a+b&n=1", {"canonical": {"strict": True}}, "canonical-variant"),
        ("/s?q=a+b&n=1", {"canonical": {"strict": True}, "cacheKey": {"plusIsSpace": True}}, None),
        ("/s/?q=a%20b&n=1", {"cacheKey": {"trailingSlash": "strip"}}, None),
        ("/s?q=a%20b", {}, "canonical-mismatch"),
        ("/s?q=a%20b&n=2", {}, "canonical-mismatch"),
    ],
)
def test_spellings_of_a_canonical(href, settings, reason):
    config = merge_config(Config(), settings)
    assert judge("https://shop.com/s?q=a%20b&n=1", 200, {}, [], href, config).reason == reason
