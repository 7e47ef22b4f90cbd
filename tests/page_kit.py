"""Pages, as Chromium shows them on a desktop and on a phone."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

SCREENS = ({"width": 1280, "height": 720}, {"width": 375, "height": 667})
_SIDEWAYS = """() => {
    for (const fold of document.querySelectorAll("details")) fold.open = true;
    const boxes = [...document.querySelectorAll("html, body, body *")].filter(one => !one.closest("svg"));
    return boxes.filter(one => one.clientWidth && one.scrollWidth > one.clientWidth + 1).map(one => one.innerText);
}"""


@contextmanager
def browser_page():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags).new_page(offline=True)


def first_screen(page, path):
    """The words of the lead, which must be whole on either screen, with nothing on the page scrolling sideways."""
    for screen in SCREENS:
        page.set_viewport_size(screen)
        page.goto(path.as_uri())
        lead = page.locator(".lead").first
        box = lead.bounding_box()
        assert box["y"] + box["height"] <= screen["height"], screen
        assert page.evaluate(_SIDEWAYS) == [], screen
    page.reload()
    return " ".join(lead.inner_text().split())
