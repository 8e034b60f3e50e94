import io
from contextlib import closing

import pytest

from dejascan.adapters.db.schema import CaseRow, ScanRow
from dejascan.models.types import Answer
from dejascan.service.cases import decisions
from dejascan.service.intake.receive import Intake
from dejascan.service.pipeline import Pipeline
from dejascan.service.workspace import Workspace
from demo.series import dicom_series, encoded
from support import blob, changed, head, texts


@pytest.fixture
def node(service, receiver, workspace):
    """The service's steps, in this process, one turn at a time."""

    class Node:
        def configure(self, undo_seconds=0, **pacs):
            sections = {
                f"pacs_{name}": receiver.by_dimse | settings for name, settings in pacs.items()
            }
            service.configure(
                dicom={"quiet_seconds": 0}, review={"undo_seconds": undo_seconds}, **sections
            )
            self.here = Workspace(service.workspace, create=True)

        def receive(self, patient, volume, sender="SCANNER"):
            intake = Intake(self.here.settings, self.here.spool, self.here.forgotten)
            for instance in dicom_series(volume, patient):
                intake.receive(io.BytesIO(encoded(instance)), sender)

        def answer(self, answer):
            with self.here.db() as db:
                case = db.get(CaseRow, 1)
                if answer:
                    decisions.decide(db, case, case.revision, answer, "rev", "")
                else:
                    decisions.undo(db, case, case.revision, "rev")

        def turn(self):
            """The SRs that it sent."""
            receiver.received.clear()
            with closing(Pipeline(self.here)) as pipeline:
                pipeline.run_once(reports=True)
            return list(receiver.received)

        def words(self):
            return sorted((r.PatientID, texts(r)["Finding"].split(":")[0]) for r in self.turn())

    return Node()


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        (True, ["Possible error", None, "Confirmed", "Possible error", "Withdrawn", None]),
        ("confirmed", [None, None, "Confirmed", "Withdrawn", None, None]),
        (False, [None] * 6),
    ],
)
def test_the_pacs_always_has_the_last_word(node, reports, expected):
    node.configure(main={"reports": reports})
    for patient in "AB":
        node.receive(patient, blob(1))
    said = [node.words()]
    for answer in (Answer.MAYBE, Answer.YES, None, Answer.NO, Answer.RELATIVE):
        node.answer(answer)
        said.append(node.words())
    assert said == [[(patient, word) for patient in "AB" if word] for word in expected]


def test_a_slip_that_is_undone_in_time_sends_nothing(node):
    node.configure(undo_seconds=600, main={"reports": "confirmed"})
    for patient in "AB":
        node.receive(patient, blob(1))
    node.turn()
    node.answer(Answer.YES)
    assert node.turn() == []
    node.answer(None)
    node.configure(main={"reports": "confirmed"})
    assert node.turn() == []


def test_a_flag_that_never_left_is_not_withdrawn(node):
    node.configure(main={"reports": True, "daily_cap": 0})
    for patient in "AB":
        node.receive(patient, blob(1))
    node.turn()
    node.answer(Answer.NO)
    node.configure(main={"reports": True})
    assert node.turn() == []


def test_a_mixed_record_waits_for_review(node):
    node.configure(main={"reports": True})
    for person in (1, 2):
        node.receive("A", head(person))
    assert node.turn() == []
    node.answer(Answer.YES)
    (report,) = node.turn()
    assert "more than one person" in texts(report)["Finding"]
    assert len(report.CurrentRequestedProcedureEvidenceSequence) == 2


def test_a_repeated_visit_waits_for_review_and_its_sr_goes_to_the_copy(node):
    node.configure(main={"reports": True})
    for _ in range(2):
        node.receive("A", blob(1))
        assert node.turn() == []
    node.answer(Answer.YES)
    (report,) = node.turn()
    with node.here.db() as db:
        assert report.StudyInstanceUID == db.get(ScanRow, 2).study_uid


def test_one_pacs_never_hears_of_another_s_patients_but_a_qa_node_does(node):
    node.configure(
        north={"reports": True, "ae_title": "NORTH"},
        south={"ae_title": "SOUTH"},
        qa={"reports": True, "name_other_records": True},
    )
    node.receive("N", blob(1), "NORTH")
    node.receive("S", blob(1), "SOUTH")
    sent = sorted((r.PatientID, texts(r).get("Other records", "")) for r in node.turn())
    assert sent == [("N", ""), ("N", "S (pacs)"), ("S", "N (pacs)")]


@pytest.mark.parametrize(("records", "reports"), [(2, 2), (6, 0)])
def test_a_test_pattern_is_reported_under_a_few_ids_but_not_under_many(node, records, reports):
    node.configure(main={"reports": True})
    for patient in range(records):
        node.receive(str(patient), changed(blob(1), blob(1).voxels > 500))
    assert len(node.turn()) == reports


def test_anatomy_under_very_many_ids_waits_for_review(node):
    node.configure(main={"reports": True})
    for number in range(21):
        node.receive(str(number), blob(1, (44, 44, 30)))
    assert node.words() == []
    node.answer(Answer.YES)
    assert {word for _, word in node.words()} == {"Confirmed"}
