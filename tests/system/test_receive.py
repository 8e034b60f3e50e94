"""C-STORE and STOW-RS into a running service."""

import errno
import socket

import pydicom
import pytest
import requests
from dicomweb_client import DICOMwebClient

from demo.series import dicom_series, encoded, enhanced_instance
from demo.servers import send, wait_for
from served import TOKEN, reported, settled, stow
from support import blob, dejascan, flagged, manifest, program, run


@pytest.mark.slow
def test_dcmtk_sends_every_encoding_and_audit_works_meanwhile(service, real_data, tmp_path):
    service.start()
    place = ["127.0.0.1", service.dicom_port]
    run(program("echoscu", "dcmtk"), *place)
    for number, file in enumerate(sorted((real_data / "dicom" / "transfer_syntaxes").iterdir())):
        instance = pydicom.dcmread(file)
        instance.PatientID = str(number)
        instance.save_as(tmp_path / "instance")
        run(program("dcmsend", "dcmtk"), *place, "--decompress-never", tmp_path / "instance")
    settled(service, 9)
    dejascan(
        "audit",
        manifest(tmp_path, [("d", "A", blob(1)), ("d", "B", blob(1))]),
        "-w",
        service.workspace,
    )
    assert [kind for kind, *_ in flagged(service.workspace)] == ["exact"] * (36 + 1)
    spooled = {
        pydicom.dcmread(f).file_meta.TransferSyntaxUID
        for f in service.workspace.glob("spool/series/*/*/*.dcm")
    }
    assert sum(syntax.is_compressed for syntax in spooled) == 4


def test_refusals(service, stow_token):
    service.configure(dicom={"allow_ae_titles": ["SCANNER"]}, storage={"least_free_gb": 1e9})
    service.start()
    assert service.session.get(f"{service.url}/health").status_code == 503
    instance, nameless = dicom_series(blob(1), "A")[:2]
    del nameless.SeriesInstanceUID
    assert send([instance, nameless], service.dicom_port) == [0xA700, 0xC000]
    assert send([instance], service.dicom_port, "OTHER") == [None]
    assert stow(service, [encoded(instance)]).status_code == 503
    for port in (service.dicom_port, service.web_port):
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.2", port)) == errno.ECONNREFUSED
    second = run(*service.command("serve"), check=False)
    assert (second.returncode, "served already" in second.stderr) == (2, True)
    assert not list(service.workspace.glob("spool/**/*.dcm"))


def test_stow(service, stow_token):
    service.start()
    instances = dicom_series(blob(1), "A")
    parts = [encoded(instance) for instance in instances]
    assert (
        stow(service, parts, {}).status_code
        == stow(service, parts, {"Authorization": "Bearer x"}).status_code
        == 401
    )
    assert stow(service, parts[:1], cut=-200).status_code == 400
    assert stow(service, parts[:1], path="/1.2.3").status_code == 409
    assert not list(service.workspace.glob("spool/**/*.dcm"))
    assert stow(service, [parts[0], b"not DICOM"]).status_code == 202
    reply = DICOMwebClient(f"{service.url}/dicom-web", headers=TOKEN).store_instances(instances)
    assert [item.ReferencedSOPInstanceUID for item in reply.ReferencedSOPSequence] == [
        i.SOPInstanceUID for i in instances
    ]
    send(instances, service.dicom_port)
    send(dicom_series(blob(1), "B"), service.dicom_port)
    settled(service, 2)
    assert flagged(reported(service)) == [("exact", "A", "B")]


def test_tls_on_both_ports_with_client_certificates(service, tmp_path, tls_files):
    key, certificate = tls_files
    (both := tmp_path / "both.pem").write_text(certificate.read_text() + key.read_text())
    itself = {
        "ae_title": "DEJASCAN",
        "host": "127.0.0.1",
        "port": service.dicom_port,
        "tls": True,
        "authority": certificate,
    }
    service.configure(
        dicom={"certificate": both, "client_authority": certificate},
        web={"certificate": certificate, "private_key": key},
        pacs_known=itself | {"client_certificate": both},
        pacs_unknown=itself,
    )
    service.start(wait=False)
    wait_for(lambda: "Measuring" in service.log.read_text())
    assert service.session.get(
        f"https://127.0.0.1:{service.web_port}/health", verify=str(certificate)
    ).ok
    with pytest.raises(requests.ConnectionError):
        service.session.get(f"{service.url}/health")
    place = ["127.0.0.1", service.dicom_port]
    run(program("echoscu", "dcmtk"), "+tls", key, certificate, "+cf", certificate, *place)
    assert run(program("echoscu", "dcmtk"), *place, check=False).returncode
    seen = run(*service.command("doctor"), check=False)
    assert [line.split(":")[0] for line in seen.stdout.splitlines() if line.startswith("FAIL")] == [
        "FAIL  pacs.unknown"
    ]


@pytest.mark.long
def test_a_large_object_by_both_doors(service, stow_token):
    service.start()
    instance = enhanced_instance(1000, "A")
    assert send([instance], service.dicom_port) == [0]
    instance.PatientID = "B"
    assert stow(service, [encoded(instance)]).status_code == 200
    settled(service, 2)
    assert flagged(reported(service)) == [("exact", "A", "B")]
