import html

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stillframe.crawl.boot import Data, authored, bootable

APP = '<script src="/app.js"></script>'
INJECTED = '<script src="/tag.js"></script>'


def page(head="", body=""):
    return f"<!DOCTYPE html><html><head>{head}</head><body>{body}</body></html>"


def boot(original, snapshot, chunks=None, data=None):
    return bootable(snapshot, authored(original.encode(), "text/html", "https://s.example/"), chunks or {}, data)


def test_injected_scripts_go_even_when_they_repeat_an_authored_one():
    linked_data = '<script type="application/ld+json">{}</script>'
    assert boot(page("<SCRIPT src=/app.js></SCRIPT>"), page(INJECTED + APP, APP + linked_data)) == page(
        APP, linked_data
    )


def test_scripts_that_the_page_removed_or_changed_are_as_authored_and_in_order():
    one, two, state = "<script>1</script>", "<script>2</script>", '<script type="application/json" id="s">1</script>'
    original = page(one, state + two + APP + one)
    snapshot = page("", state.replace(">1<", ">2<") + "<p>Hi</p>" + APP.replace(">", ' data-done="">', 1))
    assert boot(original, snapshot) == page(one, state + "<p>Hi</p>" + two + APP + one)


def test_a_script_that_the_page_moved_keeps_its_turn():
    other = '<script src="/other.js"></script>'
    assert boot(page("", APP + other), page("", other + "<p></p>" + APP)) == page("", APP + other + "<p></p>")


def test_a_script_that_waits_for_consent_waits_again():
    waiting = '<script type="text/plain" src="/ads.js"></script>'
    assert boot(page("", waiting), page("", '<script type="text/javascript" src="/ads.js"></script>')) == page(
        "", waiting
    )


@pytest.mark.parametrize(
    "wrap",
    ["<!--{}-->", "<noscript>{}</noscript>", "<template>{}</template>", "<style>{}</style>", '<p title="{}"></p>'],
)
def test_what_only_looks_like_a_script_stays(wrap):
    snapshot = page("", wrap.format("<script>x</script>"))
    assert boot(page(), snapshot) == snapshot


def test_chunks_are_preloaded_the_way_they_are_fetched():
    own = '<link rel="modulepreload" href="/own.js">'
    snapshot = page(own + '<link rel="modulepreload" href="/b.js"><script src="/c.js" crossorigin=""></script>')
    assert boot(page(own), snapshot, {"/c.js": True, "/b.js": True, "/a.js?x&y": False}) == page(
        f'{own}<link rel="preload" as="script" href="/a.js?x&amp;y"><link rel="modulepreload" href="/b.js">'
        '<link rel="preload" as="script" crossorigin href="/c.js">'
    )


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(["</script>", "<!--", "<script>", '"', ">", "</head>", "é"])).map("".join))
def test_text_stays_text(text):
    body = f'<p title="{text.replace(chr(34), "&quot;")}">{html.escape(text, False)}</p>'
    assert boot(page("", APP), page("", body + INJECTED + APP)) == page("", body + APP)
    embedded = boot(page(APP), page(APP), data={"/d": Data("text/plain", text)})
    assert embedded.count("</script>") == len(authored(embedded.encode(), "", "https://s.example/").scripts) == 3
