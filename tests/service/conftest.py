import pytest

from tests.support.service import Service


@pytest.fixture(scope="module")
async def service(request, tmp_path_factory):
    """One service for a whole file, with that file's `SETTINGS`. Each test has a site, and so pages, of its own."""
    async with Service(tmp_path_factory.mktemp("service"), settings=getattr(request.module, "SETTINGS", None)) as one:
        yield one
