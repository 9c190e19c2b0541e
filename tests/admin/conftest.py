import pytest
from playwright.async_api import async_playwright

from tests.support.browser import SCREENS, Console
from tests.support.needs import program


@pytest.fixture
async def browser():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program("chromium"))
        yield browser
        await browser.close()


@pytest.fixture(params=SCREENS)
def screen(request):
    return request.param


@pytest.fixture
async def console(browser, screen, sidecar):
    console = await Console.open(browser, screen, sidecar)
    yield console
    assert not console.faults
