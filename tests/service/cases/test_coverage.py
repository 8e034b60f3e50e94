"""An answer is bound to the scans that were shown."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import select

from dejascan.adapters.db.schema import CaseRow, OutboxRow, ScanRow, SourceRow
from dejascan.adapters.db.state import set_state
from dejascan.adapters.formats.patterns import Patterns
from dejascan.models.types import UNDECIDED, Answer, CaseStatus, Finding
from dejascan.service.api import Archive
from dejascan.service.audit import audit
from dejascan.service.cases import decisions
from dejascan.service.pipeline import Pipeline
from dejascan.service.store.pairs import load_pairs, pairs_of
from dejascan.service.store.sources import SOURCE_STATES, SourceEvent
from dejascan.service.workers.progress import silently
from dejascan.service.workspace import Workspace
from demo.series import dicom_series
from support import (
    BODY,
    blob,
    configured,
    decide,
    groups,
    head,
    live_cases,
    manifest,
    receive,
    rescan,
    save,
    table,
    turn,
)


@pytest.mark.parametrize("answer", [Answer.YES, Answer.NO, Answer.NOT_A_PERSON])
@pytest.mark.slow
def test_another_stray_is_a_new_question(tmp_path, workspace, audited, answer):
    rows = [("d", "A", head(1), "1"), ("d", "A", head(2), "2")]
    audited(manifest(tmp_path, rows))
    decide(workspace, 1, answer)
    for stranger, status in ((3, "open"), (2, answer)):
        assert live_cases(audited(manifest(tmp_path, rows[:1]))) == []
        out = audited(manifest(tmp_path, [rows[0], ("d", "A", head(stranger), "2")]))
        assert live_cases(out) == [("mixed_record", status, "A")]


def test_a_yes_covers_nothing_that_came_after_the_page_loaded(tmp_path, workspace, audited):
    rows = [("d", subject, rescan(BODY, n)) for n, subject in enumerate("ABB")]
    audited(manifest(tmp_path, rows[:2]))
    audited(manifest(tmp_path, rows))
    with workspace.db() as db, pytest.raises(decisions.ConflictError, match="scans have changed"):
        decisions.decide(db, db.get(CaseRow, 1), 0, Answer.YES, "late", "")


def test_a_yes_stands_for_its_scans_while_a_new_one_waits(tmp_path, workspace, audited):
    rows = [("d", subject, rescan(BODY, n)) for n, subject in enumerate("ABB")]
    audited(listed := manifest(tmp_path, rows[:2]))
    decide(workspace, 1, Answer.YES)
    assert live_cases(audited(manifest(tmp_path, rows))) == [("same_person", "open", "AB")]
    assert groups(workspace) == [(["A", "B"], [])]
    listed.write_text(listed.read_text().replace("1.nii,d,B,\n", ""))
    audited(listed)
    assert groups(workspace) == []


def test_a_series_that_grows_keeps_its_answer(workspace):
    here, instances = configured(workspace), dicom_series(rescan(BODY, 1), "B")
    receive(here, dicom_series(rescan(BODY, 0), "A") + instances[:-3])
    turn(here)
    decide(here, 1, Answer.NO)
    receive(here, instances[-3:])
    assert {row["shape"] for row in turn(here)} == {"44x44x30"}
    assert [case[:2] for case in live_cases(here.folder)] == [("same_person", "no")]


def test_a_renamed_folder_keeps_its_scans_and_cases(tmp_path, workspace, audited):
    for subject, seed in enumerate((1, 1, 2, 2, 3)):
        save(blob(seed), tmp_path / "study" / f"sub-{subject}.nii")
    audited(tmp_path / "study")
    decide(workspace, 1, Answer.NO)
    before = [
        (row["case"], row["subject"], row["status"])
        for row in table(audited(tmp_path / "study"), "cases")
    ]
    out = audited((tmp_path / "study").rename(tmp_path / "renamed"))
    assert [(row["case"], row["subject"], row["status"]) for row in table(out, "cases")] == before
    assert [(r["scan_id"], r["dataset"]) for r in table(out, "scans")] == [
        (n, "renamed") for n in "12345"
    ]


def test_a_dataset_that_was_deleted_is_not_taken_for_moved(tmp_path, audited):
    for name, seeds in (("north", (1, 2, 3)), ("south", (1, 4, 5))):
        for subject, seed in enumerate(seeds):
            save(blob(seed), tmp_path / name / f"sub-{subject}.nii")
        out = audited(tmp_path / name)
        shutil.rmtree(tmp_path / name)
    assert (len(table(out, "scans")), [case[0] for case in live_cases(out)]) == (6, ["exact"])


@pytest.mark.parametrize("records", [2, 8])
def test_an_answer_outlives_an_audit_without_its_scans(tmp_path, workspace, audited, records):
    save(blob(2), tmp_path / "study" / "sub-x.nii")
    for subject in range(records):
        save(blob(1), tmp_path / "study" / "mounted" / f"sub-{subject}.nii")
    audited(tmp_path / "study")
    decide(workspace, 1, Answer.NO)
    (tmp_path / "study" / "mounted").rename(tmp_path / "away")
    assert len(audit(workspace, [tmp_path / "study"], Patterns(), silently).removed) == records
    (tmp_path / "away").rename(tmp_path / "study" / "mounted")
    out = audited(tmp_path / "study")
    assert {(row["case"], row["status"]) for row in table(out, "cases")} == {("1", "no")}


SUBJECTS = st.sampled_from("ABC")


class Archiving(RuleBasedStateMachine):
    """Studies of two people come, go and move among three IDs, while a reviewer answers."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        pacs = '[pacs.qa]\nae_title = "QA"\nhost = "127.0.0.1"\nport = 1\nreports = "confirmed"'
        made = Workspace(Path(self.folder.name), create=True)
        self.here = configured(made, f"[review]\nundo_seconds = 0\n{pacs}")
        self.pipeline, self.studies, self.count, self.planned = Pipeline(self.here), {}, 0, 0
        self.answers = {}  # by case: the answers that were not undone, each with the scans shown

    def teardown(self):
        self.pipeline.close()
        self.folder.cleanup()

    def settle(self):
        self.pipeline.run_once()
        self.pipeline.plan()

    @rule(subject=SUBJECTS, person=st.integers(1, 2), copied=st.booleans())
    def arrive(self, subject, person, copied):
        self.count += 1
        instances = dicom_series(
            rescan(blob(person, (44, 44, 30)), 0 if copied else self.count), subject
        )
        self.studies[instances[0].SeriesInstanceUID] = instances
        receive(self.here, instances)
        self.settle()

    @precondition(lambda self: self.studies)
    @rule(which=st.integers(0, 9), to=st.none() | SUBJECTS)
    def remove_or_move(self, which, to):
        uid = list(self.studies)[which % len(self.studies)]
        with self.here.db() as db:
            SOURCE_STATES.fire(db, SourceEvent.REMOVED, SourceRow.label == uid)
            db.commit()
        self.settle()
        for instance in self.studies[uid] if to else ():
            instance.PatientID = to
        receive(self.here, self.studies[uid]) if to else self.studies.pop(uid)
        self.settle()

    @rule()
    def check_again(self):
        with self.here.db() as db:
            set_state(db, "search", "")
            db.commit()
        self.settle()

    @rule(
        which=st.integers(0, 9), answer=st.sampled_from([Answer.YES, Answer.YES, Answer.NO, None])
    )
    def answer_or_undo(self, which, answer):
        with self.here.db() as db:
            if not (
                live := db.scalars(
                    select(CaseRow).where(CaseRow.status != CaseStatus.RESOLVED)
                ).all()
            ):
                return
            case = live[which % len(live)]
            given = self.answers.setdefault(case.id, [])
            if answer:
                given.append((answer, {shown(pair) for pair in pairs_of(db, case.id)}))
                decisions.decide(db, case, case.revision, answer, "rev", "")
            elif given:
                given.pop()
                decisions.undo(db, case, case.revision, "rev")
        self.settle()

    def seen(self, case_id, answers=tuple(Answer)):
        pairs = (
            pair
            for answer, pairs in self.answers.get(case_id, ())
            if answer in answers
            for pair in pairs
        )
        return {sha256 for pair in pairs for *_, sha256 in pair}

    @invariant()
    def answers_hold_for_what_was_shown(self):
        with self.here.db() as db:
            linked = set()
            for pair in load_pairs(db):
                case = db.get(CaseRow, pair.case_id)
                voxels = {scan.sha256 for scan in pair.scans}
                assert case.status in UNDECIDED or voxels <= self.seen(case.id, [case.answer])
                if voxels <= self.seen(case.id, [Answer.YES]) or (
                    len(voxels) == 1 and not case.answer
                ):
                    linked |= {scan.subject for scan in pair.scans}
            assert {
                r.subject for group in Archive(self.here.folder).groups() for r in group.records
            } <= linked
            for number, given in self.answers.items():
                case, pairs = db.get(CaseRow, number), set(map(shown, pairs_of(db, number)))
                assert case.answer == (given[-1][0] if given else None)
                if given and pairs and pairs <= given[-1][1]:
                    assert case.status == case.answer
            for report in db.scalars(select(OutboxRow).where(OutboxRow.id > self.planned)):
                self.planned = max(self.planned, report.id)
                for _, uid, *_ in (
                    report.content.series if report.finding is Finding.CONFIRMED else ()
                ):
                    sha256 = db.scalar(select(ScanRow.sha256).filter_by(series_uid=uid))
                    assert sha256 in self.seen(report.case_id, [Answer.YES])


def shown(pair):
    return frozenset((scan.subject, scan.session, scan.sha256) for scan in pair.scans)


@pytest.mark.slow
def test_answers_hold_through_any_order_of_events(workspace):
    limits = settings(
        max_examples=8,
        stateful_step_count=14,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    run_state_machine_as_test(Archiving, settings=limits)
