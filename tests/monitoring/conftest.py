import os

import pytest
from playwright.async_api import async_playwright

from tests.support.service import TOKEN, Service


@pytest.fixture(scope="module")
async def service(request, tmp_path_factory):
    async with Service(tmp_path_factory.mktemp("service"), settings=getattr(request.module, "SETTINGS", None)) as one:
        yield one


@pytest.fixture(scope="module")
async def browser():
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=os.environ["CHROME_PATH"])


@pytest.fixture
async def page(browser):
    """A tab of someone who has given the token."""
    async with await browser.new_context(http_credentials={"username": "ada", "password": TOKEN}) as context:
        context.set_default_timeout(60_000)
        yield await context.new_page()
