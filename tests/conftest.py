import pytest

from stillframe import Renderer
from tests.support.site import SETTINGS, Site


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
