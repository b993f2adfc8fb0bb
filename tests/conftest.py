import pytest

from stillframe import Renderer
from stillframe.browser.find import find_browser
from tests.support.site import SETTINGS, Site


@pytest.fixture(scope="session", autouse=True)
def private_cache_folder(tmp_path_factory):
    """Keeps the resource cache of every test, and of every process that one starts, out of the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CHROME_PATH", str(find_browser(SETTINGS["chrome_path"])))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
async def renderer():
    async with Renderer(SETTINGS) as shared:
        yield shared


@pytest.fixture
async def site():
    async with Site() as started:
        yield started


@pytest.fixture
async def other_site():
    """A third party: `other.test`, which the shared renderer maps to loopback."""
    async with Site(host="other.test") as started:
        yield started
