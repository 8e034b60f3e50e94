import json
import re

import pytest
from fastapi.testclient import TestClient

from dejascan.models.types import Answer
from dejascan.service.review import accounts
from dejascan.service.web.app import PARTS, create_app
from dejascan.service.workspace import Workspace
from demo.series import dicom_series
from support import PASSWORD, blob, configured, decide, manifest, receive, turn

SCRIPT = "<script>alert(1)</script>"
USERS = {
    "both": {"a": "reviewer", "b": "reviewer"},
    "half": {"a": "reviewer"},
    "looker": {"*": "viewer"},
    "outsider": {"c": "reviewer"},
}
OPEN = {"/login", "/logout", "/health", "/metrics"}


@pytest.fixture
def client(tmp_path, workspace, audited):
    audited(manifest(tmp_path, [("a", SCRIPT, blob(1)), ("b", "SECRET-B", blob(1))]))
    with workspace.db() as db:
        for name, grants in USERS.items():
            accounts.save_user(db, name, PASSWORD if name == "both" else None, grants)

    def make(user=None, address="127.0.0.1", config=""):
        (workspace.folder / "dejascan.toml").write_text(config)
        made = TestClient(
            create_app(Workspace(workspace.folder)), client=(address, 1), follow_redirects=False
        )
        if user:
            with workspace.db() as db:
                made.headers["Authorization"] = f"Bearer {accounts.issue_token(db, user, None)}"
        return made

    return make


def everything(client):
    """Each route of the app, called with the numbers of the one case and its pair."""
    routes = [route for part in PARTS for route in part.router.routes]
    calls = [(min(r.methods), r.path.format(number=1, a=1, b=2, study=1)) for r in routes]
    return {
        (method, path): client.request(method, path)
        for method, path in [*calls, ("GET", "/api/openapi.json")]
    }


def test_nothing_is_given_away_without_a_login(client):
    replies = everything(client())
    assert len(replies) > 18
    for (_, path), reply in replies.items():
        to_login = reply.headers.get("Location", "").startswith("/login")
        assert path in OPEN or reply.status_code == 401 or to_login, path
        assert "SECRET" not in reply.text


def test_ids_stay_text_and_nothing_comes_from_elsewhere(client, workspace):
    pages = [
        reply
        for reply in everything(client("both")).values()
        if "html" in reply.headers.get("Content-Type", "")
    ]
    shown = [reply.text for reply in pages] + [
        (workspace.folder / "report" / "index.html").read_text()
    ]
    assert sum("&lt;script&gt;" in text for text in shown) == 7
    assert not any(SCRIPT in text or "://" in text for text in shown)
    assert all("default-src 'self'" in reply.headers["Content-Security-Policy"] for reply in pages)
    counts = (workspace.folder / "report" / "counts.html").read_text()
    assert not any(word in counts for word in ("SECRET", "alert", "data:image", ".nii"))


def test_the_other_side_needs_both_grants(client):
    client("both").post(
        "/api/cases/1/decisions", json={"answer": "yes", "revision": 0, "note": "is SECRET-B"}
    )
    replies = everything(client("half"))
    assert not [
        path
        for (_, path), reply in replies.items()
        if "SECRET" in reply.text or "1.nii" in reply.text
    ]
    assert replies["GET", "/cases/1"].status_code == 200
    assert replies["GET", "/volumes/1/2"].status_code == 404
    assert client("looker").get("/volumes/1/2").status_code == 200
    assert client("outsider").get("/api/cases/1").status_code == 404
    assert client("outsider").get("/api/cases?status=all").json()["total"] == 0
    assert client("half").get("/api/cases?status=all&dataset=b").json()["total"] == 0
    for user in ("half", "looker"):
        assert (
            client(user)
            .post("/api/cases/1/decisions", json={"answer": "no", "revision": 1})
            .status_code
            == 403
        )


def test_deciding_through_the_api(client):
    api = client("both")
    assert api.get("/api/cases?kind=exact&dataset=a&other_dataset=b").json()["total"] == 1
    assert api.get("/api/cases?dataset=a&other_dataset=a").json()["total"] == 0
    assert (
        api.post("/api/cases/1/decisions", json={"answer": "perhaps", "revision": 0}).status_code
        == 422
    )
    assert (
        api.post("/api/cases/1/decisions", json={"answer": "no", "revision": 0}).json()["status"]
        == "no"
    )
    assert (
        api.post("/api/cases/1/decisions", json={"answer": "yes", "revision": 0}).status_code == 409
    )
    assert (api.get("/api/cases").json()["total"], api.get("/api/groups").json()) == (0, [])
    assert api.post("/api/cases/1/undo", json={"revision": 1}).json()["status"] == "open"
    assert [d["reviewer"] for d in api.get("/api/cases/1").json()["decisions"]] == ["both", "both"]
    assert (
        api.post("/api/cases/1/undo", content=json.dumps({"note": "x" * 70_000})).status_code == 413
    )


def test_logging_in_and_csrf(client):
    browser, login = client(), {"name": "both", "password": PASSWORD}
    assert browser.post("/login", data={"name": "half", "password": ""}).status_code == 401
    assert (
        browser.post("/login", data=login, headers={"Sec-Fetch-Site": "cross-site"}).status_code
        == 403
    )
    reply = browser.post("/login", data=login | {"then": "//elsewhere.example"})
    assert (reply.headers["Location"], "HttpOnly" in reply.headers["Set-Cookie"]) == ("/", True)
    token = {"X-CSRF-Token": re.search(r'"csrf" content="(\w+)"', browser.get("/cases").text)[1]}
    decision = {"answer": "yes", "revision": 0}
    assert browser.post("/api/cases/1/decisions", json=decision).status_code == 403
    assert browser.post("/api/cases/1/decisions", json=decision, headers=token).status_code == 200
    cookie = browser.cookies["dejascan"]
    browser.post("/logout", headers=token)
    assert browser.get("/api/cases", headers={"Cookie": f"dejascan={cookie}"}).status_code == 401
    tries = [
        browser.post("/login", data=login | {"password": "wrong"}).status_code for _ in range(11)
    ]
    assert tries == [401] * 10 + [429]


def test_addresses_and_the_proxy_s_word(client):
    """The addresses are only labels on calls inside this process."""
    config = '[web]\nallow = ["192.0.2.0/28"]\nurl = "https://proxy.test"\n'
    config += 'proxy_user_header = "X-User"\n'
    config += 'trusted_proxies = ["192.0.2.1"]'
    for address, status in (
        ("192.0.2.1", 200),
        ("192.0.2.2", 401),
        ("127.0.0.1", 401),
        ("192.0.2.99", 403),
    ):
        assert (
            client(None, address, config).get("/api/cases", headers={"X-User": "half"}).status_code
            == status
        )
    undo = client(None, "192.0.2.1", config).post(
        "/api/cases/1/undo", json={"revision": 0}, headers={"X-User": "both"}
    )
    assert undo.status_code == 403


def test_only_reviewers_see_and_search_identifiers(workspace, client):
    here = configured(workspace, '[datasets]\ndefault = "c"')
    for patient in "PQ":
        tags = {"AccessionNumber": f"ACC-{patient}", "PatientBirthDate": "19700101"}
        receive(here, dicom_series(blob(2), patient, **tags))
    turn(here)
    decide(here, 2, Answer.YES)
    paths = ["/cases/2", "/cases/2/print", "/api/cases/2", "/worklist", "/worklist.csv"]
    paths += ["/api/worklist", "/records/3", "/records/4"]
    for user, allowed in (("outsider", True), ("looker", False)):
        shown = [client(user).get(path).text for path in paths]
        assert [("ACC-" in text) for text in shown] == [allowed] * len(paths)
        assert ("Synthetic" in shown[0], "1970-01-01" in shown[0]) == (allowed, allowed)
        assert client(user).get("/api/cases?status=all&q=acc-p").json()["total"] == allowed
    pair = client("outsider").get("/api/cases/2").json()["pairs"][0]
    assert pair["disagreeing"] == ["accession", "name"]
    assert client("outsider").get("/activity.csv").status_code == 403


def test_counts_follow_the_grants_and_hidden_overlap_is_told(client):
    for user, scans, cases in (("both", 2, 1), ("half", 1, 1), ("outsider", 0, 0)):
        status = client(user).get("/api/status").json()
        assert (status["scans"]["checked"], status["checks"]["exact"], status["open_cases"]) == (
            scans,
            scans,
            cases,
        )
    assert "1 with datasets that you may not see" in client("half").get("/overlaps").text
    assert client("half").get("/overlaps.csv").text.splitlines()[1:] == ["a,1,1,1"]


def test_status_names_failed_files_and_a_full_disk(tmp_path, audited, client):
    (tmp_path / "0.nii").write_bytes(b"cut")
    audited(tmp_path / "manifest.csv")
    api = client("both", config="[storage]\nleast_free_gb = 1e9")
    assert all(words in api.get("/status").text for words in ("0.nii", "damaged", "are refused"))
    assert (api.get("/health").status_code, "0.nii" in api.get("/health").text) == (503, False)
    assert "0.nii" not in client("outsider").get("/status").text
