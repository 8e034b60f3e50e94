import io
import json
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dejascan.adapters.errors import UserError
from dejascan.adapters.formats import unpack
from dejascan.models.types import Record
from dejascan.service.admin.forget import forget
from dejascan.service.compare import compare
from dejascan.service.intake.uploads import Submission
from dejascan.service.submit import submit
from demo.series import dicom_series, save_series
from demo.servers import free_port, wait_for
from support import BODY, blob, changed, dejascan, head, run, save, turn


def sent(workspace, source, subject="A", session="1", **options):
    return submit(
        workspace, source, Submission.of("trial", subject, session, **{"replace": False} | options)
    )


def kept(workspace):
    return [path for path in workspace.folder.glob("*/*/**/*") if path.is_file()]


def test_each_visit_gets_its_verdict_and_outlives_its_upload(tmp_path, workspace):
    for session, (volume, subject, *expected) in enumerate([
        (head(1), "A", 0, "no_reference", False, []),
        (head(1, 1), "A", 0, "verified", False, []),
        (BODY, "A", 3, "cannot_tell", False, []),
        (head(2), "A", 1, "mismatch", False, []),
        (changed(head(1), head(1).voxels[4:]), "A", 1, "cannot_tell", True, []),
        (head(1, 2), "B", 1, "no_reference", False, [Record("trial", "A")]),
    ]):  # fmt: skip
        found = sent(
            workspace,
            save(volume, tmp_path / "inbox" / "scan.nii.gz").parent,
            subject,
            str(session),
        )
        shutil.rmtree(tmp_path / "inbox")
        assert [found.exit_status, found.identity, found.sent_before, found.enrolled_as] == expected


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_is_its_folder_and_a_retry_is_the_same_upload(tmp_path, workspace, kind):
    save_series(dicom_series(blob(1), "ANON"), tmp_path / "visit" / "t1")
    save(blob(2), tmp_path / "visit" / "t2.nii")
    (tmp_path / "visit" / "letter.txt").write_text("Dear lab")
    packed = tmp_path / shutil.make_archive(tmp_path / "packed", kind, tmp_path / "visit")
    first, again = sent(workspace, packed), sent(workspace, tmp_path / "visit")
    assert (first.upload, first.exit_status, first.sent_before) == (again.upload, 0, False)
    assert first.ignored == [f"{packed.name}/letter.txt"]
    assert sorted(row["scan"] for row in turn(workspace)) == [
        f"{packed.name}/{n}" for n in ("t1", "t2.nii")
    ]
    forget(workspace, Record("trial", "A"))
    assert kept(workspace) == []


def cut(path):
    path.write_bytes(path.read_bytes()[:-100])
    return path


def with_a_cut_file(tmp_path):
    save(blob(1), tmp_path / "in" / "good.nii")
    return cut(save(blob(2), tmp_path / "in" / "bad.nii")).parent


def with_a_cut_slice(tmp_path):
    return cut(save_series(dicom_series(blob(1), "X"), tmp_path / "in") / "00003.dcm").parent


def zipped(tmp_path, name, content=b"text"):
    with zipfile.ZipFile(tmp_path / "in.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return tmp_path / "in.zip"


def with_a_link(tmp_path):
    with tarfile.open(tmp_path / "in.tar", "w") as archive:
        link = tarfile.TarInfo("scan.nii")
        link.type, link.linkname = tarfile.SYMTYPE, "elsewhere.nii"
        archive.addfile(link, io.BytesIO())
    return tmp_path / "in.tar"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (with_a_cut_file, "bad.nii: truncated"),
        (with_a_cut_slice, "Nothing was taken in"),
        (lambda folder: save(changed(blob(1), 0 * blob(1).voxels), folder / "a.nii"), "blank"),
        (lambda folder: zipped(folder, "notes.txt"), "no DICOM or volume"),
        (lambda folder: zipped(folder, "inner.zip"), "damaged archive"),
        (lambda folder: zipped(folder, "scan.vtk"), "looks like an image"),
        (lambda folder: cut(zipped(folder, "a.nii")), "damaged archive"),
        (lambda folder: zipped(folder, "a.nii", bytes(2_000_000)), "larger than"),
        (with_a_link, "not a plain file"),
    ],
)
def test_a_bad_upload_leaves_nothing(tmp_path, workspace, monkeypatch, make, words):
    monkeypatch.setattr(unpack, "MAX_UPLOAD_BYTES", 1_000_000)
    with pytest.raises(UserError, match=words):
        sent(workspace, make(tmp_path))
    assert (kept(workspace), turn(workspace)) == ([], [])


def test_a_folder_that_holds_the_workspace_brings_none_of_it(tmp_path, workspace):
    sent(workspace, inbox := save(blob(1), tmp_path / "a.nii"))
    save(blob(2), inbox)
    assert len(sent(workspace, tmp_path, "B").scans) == 1


def test_a_member_s_name_is_never_a_path(tmp_path, workspace):
    content = save(blob(1), tmp_path / "a.nii").read_bytes()
    assert (
        sent(workspace, zipped(tmp_path, "../../../out.nii", content))
        .scans[0]
        .scan.endswith("out.nii")
    )
    assert list(tmp_path.rglob("out.nii")) == []


def test_replacing_a_wrong_visit_ends_its_case(tmp_path, workspace):
    sent(workspace, save(head(1), tmp_path / "a.nii"))
    assert sent(workspace, save(head(2), tmp_path / "b.nii"), session="2").exit_status == 1
    with pytest.raises(UserError):
        sent(workspace, with_a_cut_file(tmp_path), session="2", replace=True)
    assert len(turn(workspace)) == 2
    found = sent(workspace, save(head(1, 1), tmp_path / "b.nii"), session="2", replace=True)
    assert (found.identity, found.cases, len(turn(workspace))) == ("verified", [], 2)


@pytest.mark.slow
def test_over_http_beside_the_command_with_a_webhook_that_was_down(tmp_path, service):
    heard, port = [], free_port()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.headers["Authorization"] == "Bearer hook-token"
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    def post(volume, dataset="north", **query):
        where = {"dataset": dataset, "subject": "N1", "session": "m0", "name": "t1.nii.gz"} | query
        body = save(volume, tmp_path / "t1.nii.gz").read_bytes() if volume else b"not a scan"
        return service.session.post(f"{service.url}/api/visits", body, params=where)

    service.configure(
        check={"every_seconds": 3600},
        webhook={"url": f"http://127.0.0.1:{port}", "token": "hook-token"},
    )
    run(*service.command("user", "add", "lab", "--reviewer", "north", "--no-password"))
    token = run(*service.command("user", "token", "lab")).stdout.strip()
    service.session.headers["Authorization"] = f"Bearer {token}"
    service.start()
    where = "--dataset", "south", "--subject", "SECRET", "--session", "m0", "--json"
    done = run(*service.command("submit", save(head(1), tmp_path / "a.nii"), *where))
    assert json.loads(done.stdout)["identity"] == "no_reference"
    assert (
        run(*service.command("submit", cut(tmp_path / "a.nii"), *where), check=False).returncode
        == 2
    )
    assert [post(head(1), "south").status_code, post(None).status_code] == [403, 400]
    waiting = post(head(1, 1), wait=0)
    assert waiting.status_code == 202
    reply = service.session.get(service.url + waiting.headers["Location"], params={"wait": 90})
    assert (reply.json()["enrolled_elsewhere"], len(reply.json()["cases"])) == (True, 1)
    assert "SECRET" not in reply.text + service.session.get(f"{service.url}/api/visits").text
    assert service.session.get(f"{service.url}/api/uploads/1").status_code == 404
    wait_for(lambda: "webhook" in service.session.get(f"{service.url}/health").text)

    service.stop()
    with HTTPServer(("127.0.0.1", port), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        service.start()
        wait_for(lambda: len(heard) == 3)
        hook.shutdown()
    assert sorted((m["event"], m.get("subject", "")) for m in heard) == [
        ("case", ""),
        ("verdict", "N1"),
        ("verdict", "SECRET"),
    ]
    assert sum("SECRET" in json.dumps(message) for message in heard) == 1


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        (head(1), "exact"),
        (changed(head(1), head(1).voxels[::-1, 5:]), "copy"),
        (head(1, 1), "same_person"),
        (head(2), "different_people"),
        (BODY, "cannot_tell"),
    ],
)
def test_comparing_a_series_with_a_file(tmp_path, other, verdict):
    series = save_series(dicom_series(head(1), "A"), tmp_path / "series")
    found = compare(series, save(other, tmp_path / "b.nii"), pictured=True)
    assert (found.verdict, found.picture.png[1:4]) == (verdict, b"PNG")


def test_comparing_with_what_is_no_scan(tmp_path):
    (tmp_path / "notes.txt").write_text("not a scan")
    done = dejascan("compare", save(BODY, tmp_path / "a.nii"), tmp_path / "notes.txt", check=False)
    assert (done.returncode, "no DICOM or volume" in done.stderr) == (2, True)
