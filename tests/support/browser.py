"""The console in Chromium, in a time zone eight hours ahead of UTC."""

import os
import re
from pathlib import Path

from playwright.async_api import expect

from tests.support.needs import node_package
from tests.support.sidecar import TOKENS

SCREENS = {
    "desk": {"viewport": {"width": 1360, "height": 820}},
    "phone": {"viewport": {"width": 390, "height": 780}, "has_touch": True, "is_mobile": True},
}
HOSTILE = '<img src=x onerror="document.title=1">'
expect.set_options(timeout=20_000)


class Console:
    def __init__(self, page, screen, sidecar):
        self.page, self.screen, self.sidecar, self.faults = page, screen, sidecar, []
        self.rows, self.panel = page.locator(".list tbody tr"), page.get_by_role("region", name="Details")
        page.on("pageerror", lambda error: "did not answer" in str(error) or self.faults.append(error))
        page.on("console", lambda said: "Content Security" in said.text and self.faults.append(said.text))

    @classmethod
    async def open(cls, browser, screen, sidecar):
        context = await browser.new_context(**SCREENS[screen], timezone_id="Asia/Shanghai")
        await context.route(lambda url: not re.match(r"http://(127\.0\.0\.1|localhost):", url), lambda to: to.abort())
        return cls(await context.new_page(), screen, sidecar)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.sidecar.admin_port}/"

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def go(self, at):
        await self.page.goto(f"{self.url}#{at}")

    async def sign_in(self, at="", operator="lead"):
        await self.go(at)
        await self.page.get_by_label("Operator's token").fill(TOKENS[operator])
        await self.button("Sign in").click()
        await expect(self.page.get_by_role("navigation", name="Pages")).to_be_visible()

    async def search(self, words):
        await self.page.get_by_role("searchbox").fill(words)
        await self.page.get_by_role("searchbox").press("Enter")

    async def shows(self, text, within=None):
        await expect((within or self.page.locator("#app")).get_by_text(text).first).to_be_visible()

    async def after_a_refresh(self):
        for _ in range(2):
            async with self.page.expect_response(re.compile("/overview")):
                pass

    async def review(self, name):
        """Checks that the page fits its screen and passes axe's checks. With SCREENSHOTS set, it keeps a picture."""
        if folder := os.environ.get("SCREENSHOTS"):
            await self.page.screenshot(path=Path(folder) / f"{self.screen}-{name}.png")
        assert await self.page.evaluate("document.documentElement.scrollWidth") <= self.page.viewport_size["width"]
        await self.page.evaluate((node_package("axe-core") / "axe.min.js").read_text() + "; 0")
        found = await self.page.evaluate("axe.run({runOnly: ['wcag2a', 'wcag2aa', 'wcag21aa'], preload: false})")
        assert not [(each["id"], each["nodes"][0]["html"]) for each in found["violations"]]
