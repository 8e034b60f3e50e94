"""What the tests in Chromium share."""

from playwright.sync_api import expect

from support import PASSWORD


def log_in(page, name="rev"):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")


def showing(page, title):
    expect(page.locator("main[data-ready] h1")).to_contain_text(title, timeout=30_000)


def picture(page):
    return page.evaluate("document.querySelector('canvas').toDataURL()")
