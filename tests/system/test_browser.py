"""The review pages in real Chromium."""

import numpy as np
import pytest
from browser import log_in, picture, showing
from playwright.sync_api import expect

from dejascan.adapters.formats.volume_files import read_volume
from dejascan.models.training.ct_rescans import simulate_rescan
from demo.series import dicom_series
from demo.servers import send, wait_for
from support import (
    PASSWORD,
    assert_valid_sr,
    blob,
    changed,
    dejascan,
    head,
    manifest,
    run,
    texts,
)


def test_from_an_sr_to_a_decision_and_back_to_the_pacs(service, start_orthanc, page, tmp_path):
    orthanc, odd = start_orthanc(), "<script>alert(1)</script>"
    service.configure(pacs_main=orthanc.by_dicomweb | {"reports": True})
    run(*service.command("user", "add", "rev", "--reviewer", "*"), input=PASSWORD + "\n")
    service.start()
    mirror = changed(head(2), head(2).voxels[::-1])
    for patient, volume in (("A", head(1)), (odd, head(1, 1)), ("C", head(2)), ("D", mirror)):
        assert set(send(dicom_series(volume, patient), orthanc.dicom_port)) == {0}
    wait_for(lambda: len(orthanc.reports()) == 4)
    flags = {report.PatientID: report for report in orthanc.reports()}

    def said(patient):
        own = (report for report in orthanc.reports() if report.PatientID == patient)
        return texts(max(own, key=lambda report: report.InstanceNumber))["Finding"]

    page.goto(texts(flags["A"])["Link"])
    log_in(page)
    showing(page, "Same person")
    expect(page.locator(".facts")).to_contain_text(odd)
    pictures = [picture(page)]
    for key in ("ArrowUp", "2", "3", "4", "1"):
        page.keyboard.press(key)
        pictures.append(picture(page))
    assert (len(set(pictures)), pictures[1]) == (5, pictures[5])

    page.keyboard.press("/")
    page.keyboard.type("many folds\n")
    page.keyboard.press("y")
    showing(page, "Altered copy")
    wait_for(lambda: said("A").startswith("Confirmed"))
    page.keyboard.press("u")
    showing(page, "Same person")
    wait_for(lambda: said("A").startswith("Possible error"))
    expect(page.locator("aside")).to_contain_text("many folds")
    page.keyboard.press("y")
    showing(page, "Altered copy")
    page.keyboard.press("n")
    showing(page, "0 cases")
    page.get_by_role("link", name="Groups").click()
    expect(page.locator("h1")).to_have_text("1 group")
    expect(page.locator("table")).to_contain_text(odd)

    def last_words():
        last = {r.PatientID: r for r in sorted(orthanc.reports(), key=lambda r: r.InstanceNumber)}
        return all(report.VerificationFlag == "VERIFIED" for report in last.values()) and last

    for patient, report in wait_for(last_words).items():
        assert texts(report)["Finding"].startswith("Withdrawn" if patient in "CD" else "Confirmed")
        assert (
            report.PredecessorDocumentsSequence[0].StudyInstanceUID
            == flags[patient].StudyInstanceUID
        )
        report.save_as(tmp_path / "sr")
        assert_valid_sr(tmp_path / "sr")
    page.get_by_role("link", name="Overlaps").click()
    page.locator(".matrix a").click()
    expect(page.locator("h1")).to_have_text("1 case")


def test_the_report_s_matrix_leads_to_its_cases(tmp_path, audited, page):
    rows = [
        ("a", "1", blob(1)),
        ("b & 'c'", "2", blob(1)),
        ("a", "3", blob(2)),
        ("a", "4", blob(2)),
    ]
    page.goto((audited(manifest(tmp_path, rows)) / "report" / "index.html").as_uri())
    expect(page.locator("tr[data-kind]:visible img")).to_have_count(2)
    page.locator(".matrix a", has_text="a and a").click()
    expect(page.locator("tr[data-kind]:visible")).to_have_count(1)
    page.locator(".matrix a", has_text="'c'").click()
    expect(page.locator("tr[data-kind]:visible")).to_contain_text("b & 'c'")


@pytest.mark.slow
def test_two_cts_are_shown_in_hounsfield_windows(service, page, real_data, tmp_path):
    chest = read_volume(real_data / "body" / "tcia_chest" / "R01-001_CT.nii.gz")
    rescan = simulate_rescan(chest, np.random.default_rng(0), 15).volume
    service.configure()
    run(*service.command("user", "add", "rev", "--reviewer", "*"), input=PASSWORD + "\n")
    listed = manifest(tmp_path / "in", [("d", "A", chest), ("d", "B", rescan)])
    dejascan("audit", listed, "--workspace", service.workspace)
    service.start()
    page.goto(f"{service.url}/cases/1")
    log_in(page)
    showing(page, "Same person")
    expect(page.locator(".chance")).to_contain_text("Strangers would score as high in")
    pictures = set()
    for name in ("Soft tissue", "Bone", "Lung", "Brain"):
        expect(page.locator("canvas")).to_have_attribute("data-window", name)
        pictures.add(picture(page))
        page.keyboard.press("w")
    assert len(pictures) == 4
