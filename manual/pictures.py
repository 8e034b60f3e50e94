"""Takes the manual's screenshots from the demo, with the system's Chromium."""

import shutil
import subprocess

from playwright.sync_api import sync_playwright

from demo.archive import USER, checked_archive

from .reference import DOCS

WIDTH = 1280


def main() -> None:
    with checked_archive(print) as demo, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def take(name: str, url: str, height: int) -> None:
            page.set_viewport_size({"width": WIDTH, "height": height})
            page.goto(url, wait_until="networkidle")
            page.wait_for_timeout(1500)  # the images are drawn, and an answer would count
            page.screenshot(path=DOCS / "pictures" / f"{name}.png")

        service = demo.service
        subprocess.run(service.command("report"), check=True, capture_output=True)
        take("report", (service.workspace / "report" / "index.html").as_uri(), 800)
        page.goto(f"{service.url}/login")
        page.get_by_label("Name").fill(USER)
        page.get_by_label("Password").fill(demo.password)
        page.get_by_role("button", name="Log in").click()
        page.wait_for_url("**/cases")
        take("status", f"{service.url}/status", 720)
        take("visits", f"{service.url}/visits", 620)
        cases = page.request.get(f"{service.url}/api/cases?q=DEMO-07").json()["cases"]
        take("case", f"{service.url}/cases/{cases[0]['id']}", 800)
        for case in page.request.get(f"{service.url}/api/cases").json()["cases"]:
            page.goto(f"{service.url}/cases/{case['id']}", wait_until="networkidle")
            page.wait_for_timeout(1500)
            with page.expect_response("**/decisions"):
                page.keyboard.press("y")
        take("worklist", f"{service.url}/worklist", 480)


if __name__ == "__main__":
    main()
