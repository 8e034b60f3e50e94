"""Deciding takes intent, and the pages tell the truth. In real Chromium."""

import threading

import numpy as np
import pytest
import uvicorn
from browser import log_in, picture, showing
from playwright.sync_api import expect
from sqlalchemy import delete, select

from dejascan.adapters.db.schema import DecisionRow, TokenRow
from dejascan.models.volume import Volume
from dejascan.service.review import accounts
from dejascan.service.web.app import create_app
from demo.series import dicom_series
from demo.servers import free_port, wait_for
from support import BODY, PASSWORD, blob, changed, configured, head, manifest, receive, turn

LONG = "a-very-long-name-" * 12


@pytest.fixture
def site(workspace):
    """The pages alone, with two reviewers."""
    with workspace.db() as db:
        for name in ("rev", "other"):
            accounts.save_user(db, name, PASSWORD, {"*": "reviewer"})
    server = uvicorn.Server(
        uvicorn.Config(create_app(workspace), port=free_port(), log_config=None)
    )
    (thread := threading.Thread(target=server.run)).start()
    wait_for(lambda: server.started)
    yield f"http://127.0.0.1:{server.config.port}"
    server.should_exit = True
    thread.join()


@pytest.fixture
def queue(tmp_path, audited, site, new_page):
    """Opens the first of six cases for a reviewer."""
    audited(manifest(tmp_path, [("d", f"S{n}", blob(n // 2)) for n in range(12)]))

    def open_as(name="rev"):
        (page := new_page()).goto(f"{site}/cases/1")
        log_in(page, name)
        showing(page, "Case 1:")
        return page

    return open_as


def answers(workspace):
    with workspace.db() as db:
        return [
            (d.case_id, d.reviewer, d.answer)
            for d in db.scalars(select(DecisionRow).order_by(DecisionRow.at))
        ]


@pytest.mark.slow
def test_a_double_click_or_stray_typing_decides_at_most_once(queue, workspace):
    page = queue()
    page.get_by_role("button", name="Y Yes").dblclick(delay=120)
    showing(page, "Case 2:")
    page.keyboard.type("same patient, many thanks", delay=150)
    showing(page, "Case 2:")
    page.keyboard.type("my patient, not yours", delay=150)
    showing(page, "Case 3:")
    assert answers(workspace) == [(1, "rev", "yes"), (2, "rev", "maybe")]


def test_a_case_whose_images_did_not_load_cannot_be_decided(queue, workspace):
    page = queue()
    page.route("**/volumes/**", lambda route: route.abort())
    page.reload()
    expect(page.locator("#notice")).to_contain_text("could not be shown")
    page.wait_for_timeout(1500)
    page.keyboard.press("y")
    page.keyboard.press("ArrowRight")
    expect(page.locator("h1")).to_contain_text("Case 2:")
    assert answers(workspace) == []


@pytest.mark.slow
def test_two_reviewers_keep_out_of_each_other_s_answers(queue, site, workspace):
    mine, theirs = queue(), queue("other")
    theirs.keyboard.press("ArrowRight")
    showing(theirs, "Case 2:")
    theirs.keyboard.press("n")
    showing(theirs, "Case 3:")
    mine.keyboard.press("y")
    showing(mine, "Case 3:")

    mine.goto(f"{site}/cases/2")
    showing(mine, "Case 2:")
    mine.keyboard.press("y")
    expect(mine.locator("#undo")).to_contain_text("Undo your Yes on case 1")
    mine.keyboard.press("u")
    showing(mine, "Case 1:")
    expect(mine.locator("#undo")).to_have_count(0)
    assert answers(workspace) == [(2, "other", "no"), (1, "rev", "yes"), (1, "rev", None)]

    mine.goto(f"{site}/cases/2")
    showing(mine, "Case 2:")
    mine.get_by_role("button", name="Change other's answer").click()
    mine.keyboard.press("y")
    showing(mine, "Case 3:")
    assert answers(workspace)[-1] == (2, "rev", "yes")


def test_failures_say_what_was_saved_and_a_note_stays(queue, workspace):
    page = queue()
    page.keyboard.press("/")
    page.keyboard.type("looked twice\n")
    for key, title in (("ArrowRight", "Case 2:"), ("ArrowLeft", "Case 1:")):
        page.keyboard.press(key)
        showing(page, title)
    expect(page.locator("#note")).to_have_value("looked twice")
    page.route("**/next?*", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    page.keyboard.press("y")
    expect(page.locator("#notice")).to_contain_text("Case 1 is saved as Yes. The next page did not")
    page.unroute("**/next?*")
    page.keyboard.press("ArrowRight")
    showing(page, "Case 2:")
    assert answers(workspace) == [(1, "rev", "yes")]


@pytest.mark.parametrize("trouble", ["images load", "login expired"])
def test_logging_out_always_clears_the_screen(queue, workspace, trouble):
    page = queue()
    if trouble == "images load":
        page.route("**/volumes/**", lambda route: None)
        page.keyboard.press("f")
    else:
        with workspace.db() as db:
            db.execute(delete(TokenRow))
            db.commit()
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Password")).to_be_visible()
    page.go_back()
    expect(page.locator("canvas")).to_have_count(0)


@pytest.mark.parametrize(
    ("first", "second", "letters", "together"),
    [
        (BODY, changed(BODY, BODY.voxels[::-1]), "R L A P, L R A P", "R/L L/R A P"),
        (Volume(np.asfortranarray(BODY.voxels.T), np.ones(3)), BODY, "   , R L A P", "R L A P"),
    ],
)
def test_each_row_has_its_own_letters(
    tmp_path, audited, site, page, first, second, letters, together
):
    audited(manifest(tmp_path, [("d", "A", first), ("d", "B", second)]))
    page.goto(f"{site}/cases/1")
    log_in(page)
    showing(page, "Altered copy")
    canvas, before = page.locator("canvas"), picture(page)
    expect(canvas).to_have_attribute("data-letters", letters)
    for key, name, value in (
        ("f", "sharp", "true"),
        ("f", "sharp", "false"),
        ("+", "zoom", "2"),
        ("-", "zoom", "1"),
    ):
        page.keyboard.press(key)
        expect(canvas).to_have_attribute(f"data-{name}", value)
    assert picture(page) == before
    page.keyboard.press("3")
    expect(canvas).to_have_attribute("data-letters", together)


@pytest.mark.slow
def test_finding_a_misfiled_visit_and_filing_its_evidence(workspace, site, page):
    here = configured(workspace)
    for n, (patient, volume) in enumerate(
        (
            ("A", head(1)),
            (LONG[:60], head(1, 1)),
            (LONG[:60], head(2)),
            ("C", blob(1)),
            ("D", blob(1)),
        )
    ):
        tags = {
            "AccessionNumber": f"ACC{n}",
            "StudyDate": f"2026010{n + 1}",
            "PatientBirthDate": f"19{70 + len(patient) % 9}0101",
        }
        receive(here, dicom_series(volume, patient, **tags))
    turn(here)
    page.goto(f"{site}/cases")
    log_in(page)
    for text, count in (
        ("acc1", "1 case"),
        ("nobody", "0 cases"),
        ("case 2", "1 case"),
        ("VERY-long", "1 case"),
    ):
        page.get_by_label("Search").fill(text)
        page.keyboard.press("Enter")
        page.wait_for_url(f"**q={text.replace(' ', '+')}&**")
        showing(page, count)
    page.get_by_label("Status").select_option("no")
    showing(page, "0 cases")
    page.go_back()
    showing(page, "1 case")
    expect(page.get_by_label("Status")).to_have_value("open")

    page.get_by_role("link", name="Review").click()
    showing(page, "Misfiled visit")
    expect(page.locator(".stray")).to_contain_text(
        "the study of 2026-01-02. It shows the person of A"
    )
    expect(page.locator("tr.differs")).to_contain_text("ACC1")
    expect(page.get_by_role("button", name="4 Edges")).to_be_visible()
    case = page.url.partition("?")[0]
    page.keyboard.press("y")
    page.wait_for_url(lambda url: not url.startswith(case))
    page.set_viewport_size({"width": 768, "height": 900})
    record = page.request.get(f"{site}/api/visits?identity=mismatch").json()["visits"][0][
        "record_id"
    ]
    for path, words in (
        (f"{case}/print", "verifier"),
        (case, "Change your answer"),
        (f"{site}/worklist", "Accession ACC1"),
        (f"{site}/records/{record}", "Mismatch"),
        (f"{site}/visits", "20.0% could not be judged"),
        (f"{site}/cases?status=all", "Yes"),
        (f"{site}/groups?q=c", "Case "),
        (f"{site}/overlaps", "pacs"),
        (f"{site}/status", "activity log"),
        (f"{site}/cases/x", "no page with this address"),
    ):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(words)
        assert page.evaluate("document.documentElement.scrollWidth") <= 768, path
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth)")
    log = page.request.get(f"{site}/activity.csv").text()
    assert all(
        f"rev,{words}" in log for words in ("viewed,case", "answered yes,case", 'exported,"case')
    )
