from hypothesis import given, settings
from hypothesis import strategies as st

from stillframe.config import Config, merge_config
from stillframe.fleet.keys import Payload, RenderRequest, key_of, key_url, look_of, url_to_render

DEFAULTS = Config()
seeded = settings(derandomize=True, deadline=None, database=None)
awkward = st.text("ab ;=%,/.é", max_size=4)
requests = st.builds(
    RenderRequest,
    url=st.just("https://shop.test/"),
    device=awkward,
    format=st.sampled_from(["html", "png"]),
    follow_redirects=st.none() | st.booleans(),
    timezone=st.none() | awkward,
    width=st.none() | st.integers(1, 3),
    headers=st.dictionaries(st.sampled_from(["a", "format"]), awkward).map(lambda given: tuple(sorted(given.items()))),
)


def key(url, **settings):
    config = merge_config(DEFAULTS, settings)
    return key_url(url_to_render(url, config), config)


def test_the_query_is_sorted_by_name_and_repeated_names_keep_their_order():
    assert key("https://Shop.test:443/p?b=2&a=9&utm_x=1&a=1#!/x") == "https://shop.test/p?a=9&a=1&b=2#!/x"


def test_plus_and_a_trailing_slash_matter_unless_the_config_says_otherwise():
    loose = {"plus_is_space": True, "trailing_slash": "strip"}
    assert key("https://shop.test/a+b/?q=a+b") == "https://shop.test/a+b/?q=a+b"
    assert key("https://shop.test/a+b/?q=a+b", cache_key=loose) == "https://shop.test/a+b?q=a%20b"
    assert key("https://shop.test/", cache_key=loose) == "https://shop.test/"


@seeded
@given(st.dictionaries(st.text("abc", min_size=1, max_size=2), st.sampled_from(["", "1", "%26", "a=b"])), st.randoms())
def test_the_order_of_different_parameters_never_matters(query, random):
    parameters = [f"{name}={value}" for name, value in query.items()]
    shuffled = random.sample(parameters, len(parameters))
    assert key("https://shop.test/?" + "&".join(parameters)) == key("https://shop.test/?" + "&".join(shuffled))


@seeded
@given(st.lists(requests, unique=True, min_size=2, max_size=20))
def test_different_options_never_share_a_key_and_survive_the_queue(different):
    assert len({key_of(request, DEFAULTS) for request in different}) == len(different)
    assert [Payload.read(Payload(request=request).plain()).request for request in different] == different


def test_only_settings_that_shape_the_output_change_the_look():
    def look(**settings):
        return look_of(merge_config(DEFAULTS, settings))

    assert look() == look(port=1, navigation={"render_budget_ms": 5}, cache={"ttl_s": 5}, bypass={"token": "new"})
    assert len({look(), look(post_process={"strip_scripts": False}), look(locale="de"), look(locale="fr")}) == 4
