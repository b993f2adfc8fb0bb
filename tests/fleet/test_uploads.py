import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stillframe.config import Config
from stillframe.errors import UsageError
from stillframe.fleet.results import Rendered, inflate
from stillframe.fleet.uploads import Upload, judged

URL = "https://shop.example/a"


def test_a_page_is_judged_as_our_own_renders_are():
    head = '<title> Teas </title><link rel="Canonical" href="/b"><meta name><style>p {}</style>'
    result = judged(URL, Upload(200, {}, f"{head}<p>Two\n  words</p><script>code</script>".encode()), Config())
    assert (result.title, result.verdict, result.text_length) == ("Teas", "canonical-mismatch", len("Two words"))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text(min_size=1), min_size=1, max_size=3))
def test_what_is_stored_is_one_gzip_member_of_the_same_html(parts):
    result = judged(URL, Upload(200, {}, b"".join(gzip.compress(part.encode()) for part in parts)), Config())
    assert inflate(result.body).decode() == "".join(parts)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, 999), st.binary(), st.sampled_from([b"", b"\x1f\x8b"]), st.sampled_from(["", "gzip", "br", "?"]))
def test_any_upload_gives_a_servable_page_a_failure_or_a_refusal(status, body, start, encoding):
    try:
        result = judged(URL, Upload(status, {}, start + body, encoding), Config())
    except UsageError as error:
        assert "HTML" in str(error)
    else:
        assert 200 <= result.status < 600
        assert not isinstance(result, Rendered) or result.status >= 400 or inflate(result.body).decode()


@pytest.mark.parametrize("status", [204, 206, 301])
def test_a_status_that_is_neither_a_page_nor_a_redirect_is_a_failure(status):
    assert judged(URL, Upload(status, {}, b"<p>Part of a page"), Config()).code == "no-content"
