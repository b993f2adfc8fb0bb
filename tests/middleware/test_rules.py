from urllib.parse import unquote_to_bytes

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stillframe.middleware.rules import Rules, Sites, Visit
from stillframe.urls import origin_of, page_url
from tests.middleware.support import CHROME, GOOGLEBOT

SITES = Sites(["https://*.shop.test", "https://Shop.test/", "http://api.shop.test:81", "http://[::1]:3000"])


def page(target, **options):
    return Rules(**options).page(Visit("GET", target, {}))


def test_kinds_and_extra_bots_decide_who_counts():
    rules = Rules(kinds=["social"], extra_bots="OurChecker")
    assert rules.is_bot("Twitterbot/1.0", "")
    assert rules.is_bot("ourchecker/2", "")
    assert rules.is_bot(CHROME, "a=1&_escaped_fragment_=/cart")
    assert not rules.is_bot(GOOGLEBOT, "")
    assert not rules.is_bot(CHROME, "")


@pytest.mark.parametrize(
    "target", [b"/admin/", b"/%61dmin/x", b"//admin/", b"/shop/../admin/", b"/shop/%2e%2E/admin/", b"/shop\\..\\admin/"]
)
def test_an_excluded_path_cannot_be_reached_by_another_spelling(target):
    assert page(target, exclude=["^/admin/"]) is None


@pytest.mark.parametrize("target", ["/js", "/people/jane.doe", "/a.html", "/v1.js/notes", "/?file=a.js", "/x/admin/"])
def test_pages_that_resemble_files_are_pages(target):
    assert page(target.encode(), exclude=["^/admin/"]) == target


def test_a_target_that_is_too_long_or_not_a_path_is_left_to_the_site():
    assert page(b"/" + b"a" * 20_000) is None
    assert page(b"@evil.test/") is None
    assert page(b"http://evil.test/") is None


@pytest.mark.parametrize(
    ("headers", "origin"),
    [
        ({"host": "shop.test"}, "https://shop.test"),
        ({"host": "SHOP.test.:443"}, "https://shop.test"),
        ({"host": "shop.test:6379"}, "https://shop.test"),
        ({"host": "de.shop.test:22"}, "https://de.shop.test"),
        ({"host": "api.shop.test"}, "http://api.shop.test:81"),
        ({"host": "[::1]:3000"}, "http://[::1]:3000"),
        ({"host": "shop.test", "x-forwarded-host": "de.shop.test"}, "https://shop.test"),
        ({"host": "app:8000", "x-forwarded-host": "shop.test"}, "https://shop.test"),
        ({"host": "evil.test", "x-forwarded-host": "evil.test"}, None),
        ({"host": "evilshop.test"}, None),
        ({"host": "shop.test.evil.test"}, None),
        ({"host": "evil.test/.shop.test"}, None),
        ({"host": "shop.test@evil.test"}, None),
        ({}, None),
    ],
)
def test_a_request_only_chooses_among_the_sites(headers, origin):
    assert SITES.origin_for(headers) == origin


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("ab./@:#?\\%[] \t*-", max_size=8), st.text("./@:#?\\8", max_size=4), st.binary(max_size=30))
def test_no_request_names_a_page_outside_the_sites_or_changes_its_bytes(before, after, rest):
    origin, target = SITES.origin_for({"host": f"{before}shop.test{after}"}), page(b"/" + rest)
    if origin:
        assert origin_of(page_url(origin + (target or "/"))).endswith(("//shop.test", ".shop.test"))
    if target:
        assert target.isascii() and target.isprintable() and not {" ", "#"} & set(target)
        assert unquote_to_bytes(target) == unquote_to_bytes(b"/" + rest)
