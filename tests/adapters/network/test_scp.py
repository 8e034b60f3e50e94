import io
import socket
import struct

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pynetdicom import AE, build_context

from dejascan.adapters.network import scp, scp_messages
from dejascan.service.config.settings import DicomSettings
from demo.series import dicom_series, save_series
from demo.servers import free_port, send
from support import blob, program, run


@pytest.fixture
def listen():
    started = []

    def start(admits=lambda _: True):
        got, port = [], free_port()
        started.append(
            scp.Listener(lambda file, title: got.append((file.read(), title)), admits).start(
                "127.0.0.1", port
            )
        )
        return port, got

    yield start
    for one in started:
        one.stop()


@pytest.mark.parametrize(
    "options", [["--max-send-pdu", "4096"], ["--propose-implicit"], ["--combine"]]
)
def test_dcmtk_s_instances_arrive_whole(listen, tmp_path, options):
    (port, got), instances = listen(), dicom_series(blob(1, (128, 128, 3)), "Ünal")
    run(
        program("storescu", "dcmtk"),
        *options,
        "-aet",
        "MR 1",
        "127.0.0.1",
        port,
        *sorted(save_series(instances, tmp_path).iterdir()),
    )
    for sent, (content, title) in zip(instances, got, strict=True):
        arrived = pydicom.dcmread(io.BytesIO(content))
        assert (arrived.PatientID, arrived.PixelData, title) == ("Ünal", sent.PixelData, "MR 1")
        assert arrived.file_meta.MediaStorageSOPInstanceUID == sent.SOPInstanceUID


def test_no_sender_is_asked_for_a_lossy_syntax(listen):
    offer = [pydicom.uid.JPEG2000, pydicom.uid.JPEGLSNearLossless, pydicom.uid.JPEG2000Lossless]
    association = AE().associate(
        "127.0.0.1", listen()[0], [build_context(pydicom.uid.CTImageStorage, offer)]
    )
    assert association.accepted_contexts[0].transfer_syntax == offer[2:]
    association.release()


def test_an_address_that_is_not_allowed_is_rejected(listen):
    assert [DicomSettings(allow=["192.0.2.0/28"]).admits(f"192.0.2.{n}") for n in (15, 16)] == [
        True,
        False,
    ]
    port, got = listen(admits=lambda _: False)
    assert (send(dicom_series(blob(1), "A")[:1], port), got) == ([None], [])


def test_one_association_too_many_is_told_to_try_later(listen, monkeypatch):
    monkeypatch.setattr(scp, "MAX_ASSOCIATIONS", 1)
    port, contexts = listen()[0], [build_context(scp.VERIFICATION)]
    first, second = (AE().associate("127.0.0.1", port, contexts) for _ in range(2))
    assert (first.is_established, second.acceptor.primitive.result) == (True, 2)
    first.release()


def test_an_object_past_the_limit_ends_its_association_only(listen, monkeypatch, tmp_path):
    monkeypatch.setattr(scp_messages, "MAX_OBJECT_BYTES", 20_000)
    port, got = listen()
    large = save_series(dicom_series(blob(1, (128, 128, 1)), "A"), tmp_path) / "00000.dcm"
    assert run(program("storescu", "dcmtk"), "127.0.0.1", port, large, check=False).returncode
    assert (send(dicom_series(blob(1), "A")[:1], port), len(got)) == ([0], 1)


@pytest.mark.parametrize(
    "wrong", [b"GET / HTTP/1.1\r\n\r\n", b"\x01\0\0\0\0\x02ab", b"\x04\0\0\0\0\0"]
)
def test_what_is_not_dicom_is_aborted(listen, wrong):
    with socket.create_connection(("127.0.0.1", listen()[0]), 10) as connection:
        connection.sendall(wrong)
        assert connection.recv(10) == scp_messages.ABORTED


@given(
    st.lists(st.tuples(st.integers(0, 3), st.binary(max_size=40)), max_size=6), st.integers(0, 300)
)
def test_any_fragments_give_requests_or_a_protocol_error(fragments, cut):
    pdus = (
        struct.pack(">BxIIBB", 4, len(f) + 6, len(f) + 2, 1, flags) + f for flags, f in fragments
    )
    whole = []
    with pytest.raises((scp_messages.ProtocolError, ConnectionError)):  # as no release ever comes
        whole.extend(scp_messages.requests(io.BytesIO(b"".join(pdus)[:cut]), {1: "1.2"}, None))
    assert len(whole) <= sum(flags & 2 > 0 for flags, _ in fragments)
