"""Archives to sweep, behind one face: `settings`, `add` and `reports`."""

import json
import socket
import subprocess
import threading
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pydicom
from pydicom import Dataset

from dejascan.adapters.network.multipart import Parts
from demo.series import encoded
from demo.servers import free_port, send, wait_for
from support import program

UIDS = {"studies": "StudyInstanceUID", "series": "SeriesInstanceUID", "instances": "SOPInstanceUID"}


class RealOrthanc:
    """Debian's Orthanc, answering in Latin-1 as it does when it comes."""

    def __init__(self, start, way):
        self.orthanc = start(routes=False, DefaultEncoding="Latin1", SyncStorageArea=False)
        web, dimse = self.orthanc.by_dicomweb, self.orthanc.by_dimse | {"retrieve": way}
        self.settings, self.reports = web if way == "dicomweb" else dimse, self.orthanc.reports

    def add(self, instances):
        for instance in instances:
            self.orthanc.api("POST", "/instances", data=encoded(instance))

    def close(self):
        self.orthanc.stop()


class Dcmqrscp:
    """DCMTK's archive, which gives no counts."""

    def __init__(self, folder, listener_port, way):
        self.port, self.folder = free_port(), folder
        folder.mkdir()
        (config := folder.with_suffix(".cfg")).write_text(
            f"NetworkTCPPort = {self.port}\nMaxPDUSize = 16384\nMaxAssociations = 16\n"
            f"HostTable BEGIN\nus = (DEJASCAN, 127.0.0.1, {listener_port})\nHostTable END\n"
            "VendorTable BEGIN\nVendorTable END\n"
            f"AETable BEGIN\nANY-SCP {folder} RW (500, 1024mb) ANY\nAETable END\n"
        )
        self.process = subprocess.Popen(
            [program("dcmqrscp", "dcmtk"), "-q", "-c", config], env={"TCP_NODELAY": "1"}
        )
        self.settings = {
            "ae_title": "ANY-SCP",
            "host": "127.0.0.1",
            "port": self.port,
            "retrieve": way,
        }
        wait_for(self._is_up)

    def _is_up(self):
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))

    def add(self, instances):
        assert set(send(instances, self.port)) == {0}

    def reports(self):
        return [pydicom.dcmread(file) for file in self.folder.glob("SR*")]

    def close(self):
        self.process.terminate()
        self.process.wait()


class MockWeb:
    """QIDO-RS, WADO-RS and STOW-RS as in PS3.18. Subclasses add a vendor's documented habits."""

    def __init__(self):
        self.held, self.sends, self.loses_replies = {}, lambda instances: instances, 0
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, headers, content = mock.answer(
                    self.command, urlsplit(self.path), self.headers, body
                )
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(content)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.settings = {"dicomweb": f"{self.url}/rs"}

    def add(self, instances):
        self.held |= {instance.SOPInstanceUID: instance for instance in instances}

    def reports(self):
        return [instance for instance in self.held.values() if instance.Modality == "SR"]

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def answer(self, method, url, headers, body):
        if method == "POST":
            (part,) = Parts(headers["Content-Type"]).feed(body)
            reply = self.store(pydicom.dcmread(part.whole()))
            self.loses_replies -= 1
            return (502, {}, b"") if self.loses_replies >= 0 else reply
        path = url.path.split("/")[2:]
        filters = {UIDS[level]: uid for level, uid in zip(path[::2], path[1::2], strict=False)}
        if len(path) % 2:
            return self.search(UIDS[path[-1]], filters, parse_qsl(url.query))
        parts = (encoded(instance) for instance in self.sends(self.matching(filters)))
        content = b"".join(
            b"--b\r\nContent-Type: application/dicom\r\n\r\n%s\r\n" % p for p in parts
        )
        return 200, {"Content-Type": 'multipart/related; boundary="b"'}, content + b"--b--"

    def matching(self, filters):
        def matches(key, value, wanted):
            low, _, high = wanted.partition("-")
            ranged = key in ("StudyDate", "StudyTime")
            return (
                value and low <= value <= (high or "9" * 9)
                if ranged
                else fnmatchcase(value, wanted)
            )

        return [
            instance
            for instance in list(self.held.values())
            if all(matches(key, str(instance.get(key, "")), own) for key, own in filters.items())
        ]

    def search(self, key, filters, words):
        paging = {name: int(value) for name, value in words if name in ("limit", "offset")}
        filters = filters | {n: value for n, value in words if n not in ("includefield", *paging)}
        groups = {}
        for instance in self.matching(filters):
            groups.setdefault(instance.get(key), []).append(instance)
        if status := self.objection(filters, paging, len(groups)):
            return status, {}, b""
        rows, start = [], paging.get("offset", 0)
        for own in list(groups.values())[start : start + paging["limit"]]:
            row = Dataset()
            for name in {key, *filters, *(value for n, value in words if n == "includefield")}:
                if name.endswith("RelatedInstances"):
                    setattr(row, name, len(own))
                elif name in own[0]:
                    row[name] = own[0][name]
            rows.append(row.to_json_dict())
        return (
            (200, {"Content-Type": "application/dicom+json"}, json.dumps(rows).encode())
            if rows
            else (204, {}, b"")
        )


def stow_reply(status, sequence, instance, **values):
    (item := Dataset()).update({"ReferencedSOPInstanceUID": instance.SOPInstanceUID} | values)
    setattr(reply := Dataset(), sequence, [item])
    return (
        status,
        {"Content-Type": "application/dicom+json; charset=utf-8"},
        reply.to_json().encode(),
    )


class Dcm4chee(MockWeb):
    """Refuses a query for studies that would match more than its cap. Its stores say nothing."""

    cap = 20

    def objection(self, filters, paging, count):
        return 413 if count > self.cap and "StudyInstanceUID" not in filters else 0

    def store(self, instance):
        self.add([instance])
        return 200, {}, b""


class Azure(MockWeb):
    """Its tokens run out, and it is busy now and then."""

    def __init__(self):
        super().__init__()
        self.tokens, self.requests = 0, 0
        self.settings |= {
            "token_url": f"{self.url}/token",
            "client_id": "me",
            "client_secret": "a&b",
            "scope": "dicom",
        }

    def answer(self, method, url, headers, body):
        if url.path == "/token":
            form = dict(parse_qsl(body.decode()))
            if form != {
                "grant_type": "client_credentials",
                "client_id": "me",
                "client_secret": "a&b",
                "scope": "dicom",
            }:
                return 401, {}, b""
            return (
                200,
                {},
                json.dumps({"access_token": f"t{self.tokens}", "expires_in": 3600}).encode(),
            )
        self.requests += 1
        self.tokens += self.requests % 7 == 0
        if headers["Authorization"] != f"Bearer t{self.tokens}":
            return 401, {}, b""
        if self.requests % 5 == 0:
            return (429, 503)[self.requests % 2], {"Retry-After": int(self.requests == 5)}, b""
        return super().answer(method, url, headers, body)

    def objection(self, filters, paging, count):
        unsupported = "StudyTime" in filters or "*" in filters.get("PatientID", "")
        return 400 if paging["limit"] > 200 or unsupported else 0

    def store(self, instance):
        if instance.SOPInstanceUID in self.held:
            return stow_reply(409, "FailedSOPSequence", instance, FailureReason=45070)
        self.add([instance])
        return stow_reply(200, "ReferencedSOPSequence", instance)
