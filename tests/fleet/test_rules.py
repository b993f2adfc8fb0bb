import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stillframe.config.service import CacheSettings
from stillframe.fleet.bundles import names_of, sighted
from stillframe.fleet.keys import RenderRequest
from stillframe.fleet.results import Failed, Rendered
from stillframe.fleet.rules import Freshness, freshness, replaces, rule_on
from stillframe.render.snapshot import Health
from stillframe.store import Found

HOUR, DAY = 3_600, 86_400
DEGRADED = Health.DEGRADED


def rule(result, now=0, look=""):
    request = RenderRequest(url="https://shop.test/")
    return rule_on(result, request, key="k", started_at=now, now=now, settings=CacheSettings(), look=look)


def rendered(status=200, text=1_000, headers=None, **more):
    return Rendered(status=status, headers=headers or {}, body=b"", etag="", text_length=text, blank=not text, **more)


def page(*arguments, now=0, look="", **options):
    return rule(rendered(*arguments, **options), now, look).page


@pytest.mark.parametrize(
    ("status", "cache_control", "fresh_s", "kept_s"),
    [
        (200, "", DAY, 8 * DAY),
        (200, "no-cache, no-store, max-age=0", DAY, 8 * DAY),
        (200, "Max-Age=60", 60, 60 + 7 * DAY),
        (200, 'max-age=60, s-maxage="600"', 600, 600 + 7 * DAY),
        (200, "s-maxage=0, max-age=60", 60, 60 + 7 * DAY),
        (200, "max-age=31536000", DAY, 8 * DAY),
        (200, "max-age=-1, x-max-age=5", DAY, 8 * DAY),
        (301, "", DAY, 8 * DAY),
        (302, "", 300, 300),
        (404, "", HOUR, HOUR),
        (410, "max-age=10", 10, 10),
        (403, "max-age=9999", 60, 60),
        (500, "", 60, 60),
    ],
)
def test_lifetimes(status, cache_control, fresh_s, kept_s):
    stored = page(status, cache_control=cache_control)
    assert (stored.fresh_until, stored.keep_until) == (fresh_s, kept_s)


def test_a_page_is_stale_for_a_day_or_for_a_week_while_refreshes_fail():
    def states(failure=None, look=""):
        days = (0.9, 1.1, 2.1, 8.1)
        return [freshness(Found(page(), failure), day * DAY, CacheSettings(), look) for day in days]

    fresh, stale, expired, missing = Freshness
    assert states() == [fresh, stale, expired, missing]
    assert states(rule(Failed(code="timeout", message="")).failure) == [fresh, stale, stale, missing]
    assert states(look="other") == [expired, expired, expired, missing]


@pytest.mark.parametrize(
    ("new", "old", "expected"),
    [
        (page(text=5), page(), True),
        (page(404), page(), True),
        (page(410, text=0), page(), True),
        (page(302, text=0), page(), True),
        (page(text=0), page(), False),
        (page(text=0), page(text=0), True),
        (page(500), page(301, text=0), False),
        (page(500), page(404), True),
        (page(health=DEGRADED), page(), False),
        (page(health=DEGRADED, now=9 * DAY), page(), True),
        (page(health=DEGRADED, look="new"), page(), True),
        (page(health=DEGRADED), page(404), True),
        (page(health=DEGRADED), page(301, text=0), True),
        (page(404, health=DEGRADED), page(health=DEGRADED), False),
        (page(health=DEGRADED, text=500), page(health=DEGRADED), True),
        (page(health=DEGRADED, text=499), page(health=DEGRADED), False),
    ],
)
def test_what_replaces_what(new, old, expected):
    assert replaces(new, old) is expected


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.one_of(
            st.builds(page, st.sampled_from([401, 403, 429]) | st.integers(500, 599), st.integers(0, 9_999)),
            st.builds(page, st.integers(200, 599), st.integers(0, 9_999), health=st.just(DEGRADED)),
            st.builds(page, st.just(200), st.just(0)),
        )
    )
)
def test_no_broken_render_replaces_a_good_copy(broken):
    assert not any(replaces(new, page()) for new in broken)


def test_only_what_may_pass_is_retried_and_the_origin_can_ask_for_a_pause():
    assert [rule(rendered(status)).retry for status in (200, 403, 404, 429, 502)] == [False, False, False, True, True]
    assert rule(rendered(health=DEGRADED)).retry
    assert not rule(Failed(status=403, code="refused", message="")).retry

    def pause(status, header):
        return rule(rendered(status, headers={"retry-after": header})).slow_down_s

    assert [pause(429, "120"), pause(503, "soon"), pause(503, "9" * 99), pause(500, "120")] == [120, 0, HOUR, None]
    assert pause(503, "Thu, 01 Jan 1970 00:00:30 GMT") == 30


@pytest.mark.parametrize(
    ("now", "is_a_deploy"),
    [
        ({"/app.js": "a", "/main.1.js": "m"}, False),
        ({"/app.js": "b", "/main.1.js": "m"}, True),
        ({"/app.js": "a", "/main.2.js": "n"}, True),
        ({"/app.js": "a", "/main.1.js": "m", "/video.js": "v"}, False),
        ({"/app.js": "a"}, False),
        ({"/app.js": "a", "/main.1.js?t=123": "m"}, False),
    ],
)
def test_a_deploy_is_told_from_a_page_that_merely_loads_something_else(now, is_a_deploy):
    earlier = {"/app.js": "a", "/main.1.js": "m"}
    before = sighted(None, earlier, earlier_names=None, at=1)

    after = sighted(before, now, earlier_names=names_of(earlier), at=2)

    assert after["changed_at"] == (2 if is_a_deploy else 0)
    assert sighted(after, now, earlier_names=names_of(now), at=3) == after
