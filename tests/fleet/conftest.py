import pytest

from tests.fleet.support import api, claim, hand_in, hub

SETTINGS = {"store": {"host_rate": 0, "max_attempts": 2, "retry_min_ms": 50, "retry_max_ms": 100}}


@pytest.fixture(scope="session")
async def shared_hub(tmp_path_factory):
    async with hub(tmp_path_factory.mktemp("hub"), settings=SETTINGS) as service:
        yield service


@pytest.fixture
async def server(shared_hub):
    """A server without a browser. Each test leaves it with no sitemap and nothing due."""
    yield shared_hub
    await shared_hub.control("POST", "/api/queue/resume")
    for sitemap in (await api(shared_hub, "/api/sitemaps"))["sitemaps"]:
        await api(shared_hub, "/api/sitemaps/remove", name=sitemap["name"])
    await shared_hub.control("POST", "/api/queue/retry")
    while jobs := await claim(shared_hub, worker="tidy"):
        for job in jobs:
            await hand_in(shared_hub, job, worker="tidy")
