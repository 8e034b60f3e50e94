from dataclasses import replace

import numpy as np

from dejascan.adapters.formats.volume_files import read_volume
from dejascan.service.admin.explain import explain
from support import flagged, manifest


def test_two_regions_of_one_record_are_no_case_and_not_called_clean(
    tmp_path, workspace, audited, real_data
):
    chest = read_volume(real_data / "body" / "tcia_chest" / "R01-001_CT.nii.gz")
    halves = (replace(chest, voxels=part) for part in np.array_split(chest.voxels, 2, axis=2))
    rows = [("d", "A", half, visit) for half, visit in zip(halves, "12", strict=True)]
    assert flagged(audited(manifest(tmp_path, rows))) == []
    assert explain(workspace, "A")[0].endswith(
        "identity: cannot_tell, as it shares too little anatomy with the other visits"
    )
