import copy
import json

from demo.series import dicom_series, save_series
from support import blob, flagged, head, manifest, save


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
