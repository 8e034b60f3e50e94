import copy
import json

from sqlalchemy import select

from dejascan.adapters.db.schema import AssignmentsRow, CentroidsRow
from demo.series import dicom_series, save_series
from support import blob, changed, flagged, head, manifest, save


def test_shared_uids_are_evidence(tmp_path, audited):
    data, instances = tmp_path / "data", dicom_series(blob(1), "A")
    save_series(instances, data / "A")
    for name, source in (("B", instances[:2]), ("C", dicom_series(blob(2), "C"))):
        others = copy.deepcopy(source)
        for other, original in zip(others, instances, strict=False):
            other.PatientID, other.SOPInstanceUID = name, original.SOPInstanceUID
        save_series(others, data / name)
    save(blob(3), data / "D.nii")
    (data / "D.json").write_text(json.dumps({"SOPInstanceUIDs": [instances[9].SOPInstanceUID]}))
    assert flagged(audited(data)) == [
        ("copy", "A", "B"),
        ("uid_clash", "A", "C"),
        ("uid_clash", "A", "D"),
        ("uid_clash", "B", "C"),
        ("uid_clash", "C", "D"),
    ]


def test_a_damaged_fingerprint_is_made_again(tmp_path, audited):
    out = audited(manifest(tmp_path / "a", [("d", "1", head(1))]))
    for file in out.glob("fingerprints/*/*"):
        file.write_bytes(file.read_bytes()[:100])
    later = manifest(tmp_path / "b", [("d", "2", head(1, 1))])
    assert flagged(audited(later)) == [("same_person", "1", "2")]


def test_the_index_is_given_new_centroids_as_it_grows_and_kept_in_between(
    tmp_path, workspace, audited
):
    def audit_up_to(count):
        listed = manifest(tmp_path, [("d", str(n), blob(n)) for n in range(count)] + pair)
        assert flagged(audited(listed)) == [("copy", "A", "B")]
        with workspace.db() as db:
            assert len(db.scalars(select(AssignmentsRow)).all()) == count + 2
            return db.scalar(select(CentroidsRow.scans))

    body = blob(99, (44, 44, 30))
    pair = [("d", "A", body), ("d", "B", changed(body, body.voxels[::-1]))]
    assert [audit_up_to(count) for count in (2, 4, 9)] == [4, 4, 11]
